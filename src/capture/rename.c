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
#include "access/xact.h"
#include "commands/event_trigger.h"
#include "utils/inval.h"

#include "capture/spec.h"
#include "store/triggers.h"

/* The command has locked every table that it changed. */
static void
rename_in_table(Oid relation, const RenameStmt *rename)
{
	Relation table = relation_open(relation, NoLock);
	List *triggers = triggers_find(table);
	ListCell *cell;

	foreach(cell, triggers)
	{
		Trigger *trigger = lfirst(cell);
		CaptureSpec spec = capture_spec_read(trigger);

		if (capture_spec_rename(&spec, rename->subname, rename->newname))
		{
			trigger_set_arguments(trigger->tgoid, capture_spec_arguments(&spec));
			CacheInvalidateRelcache(table);
			CommandCounterIncrement();
		}
	}
	relation_close(table, NoLock);
}

/* outbox.capture_follow_rename(), on ddl_command_end */
PG_FUNCTION_INFO_V1(outbox_capture_follow_rename);
Datum
outbox_capture_follow_rename(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("outbox.capture_follow_rename() must be called as an event trigger"));

	const RenameStmt *rename = (RenameStmt *) ((EventTriggerData *) fcinfo->context)->parsetree;
	bool renames_column = IsA(rename, RenameStmt) && (rename->renameType == OBJECT_COLUMN ||
													  rename->renameType == OBJECT_ATTRIBUTE);
	List *tables = renames_column ? triggers_altered_tables() : NIL;
	ListCell *cell;

	foreach(cell, tables)
		rename_in_table(lfirst_oid(cell), rename);
	PG_RETURN_VOID();
}
