/*
 * rename.c
 *		Carries a column's new name into the arguments of capture triggers.
 *
 * Otherwise renaming an excluded column would publish it.  The server itself tracks only columns
 * named in UPDATE OF or WHEN, and then refuses to drop them or change their type.
 *
 * This runs for every role's ALTER TABLE, with that role's rights.
 */
#include "compat.h"

#include "access/relation.h"

#include "capture/rename.h"
#include "capture/spec.h"
#include "store/tables.h"
#include "store/triggers.h"

/* The command has locked every table that it changed. */
static void
rename_in_table(Oid relation, const RenameStmt *rename)
{
	Relation table = relation_open(relation, NoLock);
	ListCell *cell;

	foreach(cell, triggers_find(table))
	{
		const Trigger *trigger = lfirst(cell);

		if (trigger->tgnargs == 0)
			continue;

		CaptureSpec spec = capture_spec_read(trigger);

		if (capture_spec_rename(&spec, rename->subname, rename->newname))
			trigger_set_arguments(table, trigger->tgoid, capture_spec_arguments(&spec));
	}
	relation_close(table, NoLock);
}

const RenameStmt *
rename_of_column(const Node *command)
{
	const RenameStmt *rename = (const RenameStmt *) command;

	return IsA(command, RenameStmt) &&
				   (rename->renameType == OBJECT_COLUMN || rename->renameType == OBJECT_ATTRIBUTE) ?
			   rename :
			   NULL;
}

void
rename_follow(const Node *command)
{
	const RenameStmt *rename = rename_of_column(command);
	List *altered = rename != NULL ? tables_of_command() : NIL;
	ListCell *cell;

	if (altered == NIL)
		return;
	foreach(cell, tables_altered_with(linitial_oid(altered), NoLock))
		rename_in_table(lfirst_oid(cell), rename);
}
