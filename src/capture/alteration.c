/*
 * alteration.c
 *		Emits the changes that DDL makes to the rows of a table that stays.
 *
 * Those are a column that is renamed or dropped or gets a new type or expression, a new column that
 * has values, another primary key or another form of it, and a change to an enum or a composite
 * type.  The table is compared with what it was.  That reads it twice under the command's lock, and
 * so is done only if a receiver could see a difference.
 *
 * That is known late, when the catalogs have changed already.  But the old rows are there until the
 * table is rewritten, and a Capture from before the command still reads them as they were.
 */
#include "compat.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_type.h"
#include "commands/tablecmds.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "capture/alteration.h"
#include "capture/appearance.h"
#include "capture/comparison.h"
#include "capture/rename.h"
#include "capture/restore.h"
#include "store/tables.h"
#include "store/triggers.h"

typedef struct Watched
{
	Capture *before;
	bool is_recomputed; /* a rewrite may give other values to a column that matters */
	bool was_rewritten;
	bool is_compared; /* its old rows have been read */
} Watched;

/* It goes with its memory context, after an error too. */
typedef struct Alteration
{
	dlist_node link;
	MemoryContext context;
	MemoryContextCallback on_end;
	const Node *command;
	List *watched;
	Comparison *comparison; /* NULL until one is needed */
} Alteration;

/* The innermost is first.  A command can run others, from an event trigger or a function. */
static dlist_head alterations = DLIST_STATIC_INIT(alterations);

static void
forget_alteration(void *alteration)
{
	dlist_delete(&((Alteration *) alteration)->link);
}

static Alteration *
note_alteration(const Node *command)
{
	MemoryContext context =
		AllocSetContextCreate(CurTransactionContext, "outbox alteration", ALLOCSET_DEFAULT_SIZES);
	Alteration *alteration = MemoryContextAlloc(context, sizeof(Alteration));

	*alteration = (Alteration){.context = context,
							   .on_end = {.func = forget_alteration, .arg = alteration},
							   .command = command};
	dlist_push_head(&alterations, &alteration->link);
	MemoryContextRegisterResetCallback(context, &alteration->on_end);
	return alteration;
}

/* NULL unless the table stores its rows, and its changes are being emitted. */
static Capture *
plan_if_captured(Oid table, LOCKMODE mode)
{
	Relation relation = try_relation_open(table, mode);
	Capture *capture = NULL;

	if (relation == NULL)
		return NULL;
	if (relation->rd_rel->relkind == RELKIND_RELATION && triggers_are_on(relation) &&
		key_find(relation).columns != NIL && !table_is_distributed(table))
		capture = capture_plan_as(relation, relation);
	relation_close(relation, NoLock);
	return capture;
}

/* A command can reach a table in several ways. */
static Watched *
watch(Alteration *alteration, Capture *before)
{
	ListCell *cell;

	foreach(cell, alteration->watched)
		if (((Watched *) lfirst(cell))->before->table == before->table)
			return lfirst(cell);

	Watched *watched = palloc0(sizeof(Watched));

	watched->before = before;
	alteration->watched = lappend(alteration->watched, watched);
	return watched;
}

/*
 * The server allows a rename while a statement is writing to the table, which would go on with the
 * old names, and while two rows share a deferred key.  It refuses other changes then, and so do we.
 */
static void
require_at_rest(const Capture *capture)
{
	Relation table = relation_open(capture->table, NoLock);

	if (table->rd_refcnt > 1 || capture->key.is_deferrable)
		CheckTableNotInUse(table, "ALTER TABLE");
	relation_close(table, NoLock);
}

static void
read_old_rows(Alteration *alteration, Watched *watched)
{
	if (watched->is_compared)
		return;
	require_at_rest(watched->before);

	MemoryContext caller = MemoryContextSwitchTo(alteration->context);

	if (alteration->comparison == NULL)
		alteration->comparison = comparison_begin();
	comparison_add_before(alteration->comparison, watched->before);
	watched->is_compared = true;
	MemoryContextSwitchTo(caller);
}

static bool
may_change_rows(const AlterTableStmt *statement)
{
	ListCell *cell;

	foreach(cell, statement->cmds)
	{
		const AlterTableCmd *command = lfirst(cell);

		if (command->subtype == AT_AlterColumnType || sets_expression(command) ||
			command->subtype == AT_AddColumn || command->subtype == AT_DropColumn ||
			command->subtype == AT_DropConstraint)
			return true;
	}
	return false;
}

/* A type's definition is not stored in the rows, so they must be read before it changes. */
static void
watch_users_of_type(Alteration *alteration, Oid type)
{
	ListCell *cell;

	triggers_await_captures();
	foreach(cell, triggers_captured_tables())
	{
		LockRelationOid(lfirst_oid(cell), AccessShareLock);

		Capture *before = plan_if_captured(lfirst_oid(cell), NoLock);

		if (before != NULL && appearance_has_type(before, type))
		{
			LockRelationOid(before->table, ShareRowExclusiveLock);
			read_old_rows(alteration, watch(alteration, before));
		}
		UnlockRelationOid(lfirst_oid(cell), AccessShareLock);
	}
}

/* "relation" is locked in that mode, or invalid.  "commands" are those of an ALTER TABLE. */
static void
watch_relation(Alteration *alteration, Oid relation, LOCKMODE mode, const List *commands)
{
	ListCell *table;

	if (!OidIsValid(relation))
		return;
	foreach(table, list_append_unique_oid(tables_altered_with(relation, mode), relation))
	{
		if (table_serves_as_type(lfirst_oid(table)))
			watch_users_of_type(alteration, get_rel_type_id(lfirst_oid(table)));

		Capture *before = plan_if_captured(lfirst_oid(table), mode);
		ListCell *command;

		if (before == NULL)
			continue;

		Watched *watched = watch(alteration, before);

		foreach(command, commands)
			watched->is_recomputed |= appearance_is_recomputed(lfirst(command), before);
	}
}

/* This and the next two check the rights and take the locks that the command is about to. */
static void
watch_altered_tables(Alteration *alteration, AlterTableStmt *statement)
{
	LOCKMODE mode = AlterTableGetLockLevel(statement->cmds);

	watch_relation(alteration, AlterTableLookupRelation(statement, mode), mode, statement->cmds);
}

static void
watch_renamed_tables(Alteration *alteration, const RenameStmt *statement)
{
	Oid relation = RangeVarGetRelidExtended(statement->relation, AccessExclusiveLock,
											RVR_MISSING_OK, RangeVarCallbackOwnsRelation, NULL);

	watch_relation(alteration, relation, AccessExclusiveLock, NIL);
}

static void
watch_users_of_enum(Alteration *alteration, const AlterEnumStmt *statement)
{
	Node *name = (Node *) makeTypeNameFromNameList(statement->typeName);
	ObjectAddress type = {TypeRelationId, typenameTypeId(NULL, (TypeName *) name), 0};

	check_object_ownership(GetUserId(), OBJECT_TYPE, type, name, NULL);
	watch_users_of_type(alteration, type.objectId);
}

void
alteration_begin(Node *command)
{
	bool alters_table = IsA(command, AlterTableStmt) && may_change_rows((AlterTableStmt *) command);
	bool renames_label = IsA(command, AlterEnumStmt) && ((AlterEnumStmt *) command)->oldVal != NULL;
	const RenameStmt *rename = rename_of_column(command);

	if ((!alters_table && !renames_label && rename == NULL) || restore_is_under_way())
		return;

	Alteration *alteration = note_alteration(command);
	MemoryContext caller = MemoryContextSwitchTo(alteration->context);

	if (alters_table)
		watch_altered_tables(alteration, (AlterTableStmt *) command);
	else if (renames_label)
		watch_users_of_enum(alteration, (AlterEnumStmt *) command);
	else
		watch_renamed_tables(alteration, rename);
	MemoryContextSwitchTo(caller);
}

/* Their types may go too, so the rows are read at once. */
void
alteration_begin_cuts(const Node *command, const List *columns)
{
	if (columns == NIL || restore_is_under_way())
		return;

	Alteration *alteration = note_alteration(command);
	MemoryContext caller = MemoryContextSwitchTo(alteration->context);
	ListCell *cell;

	foreach(cell, columns)
	{
		const ObjectAddress *column = lfirst(cell);
		Capture *before = plan_if_captured(column->objectId, AccessExclusiveLock);

		if (table_serves_as_type(column->objectId))
			watch_users_of_type(alteration, get_rel_type_id(column->objectId));
		if (before != NULL && list_member_int(before->columns, column->objectSubId))
			read_old_rows(alteration, watch(alteration, before));
	}
	MemoryContextSwitchTo(caller);
}

static void
compare_if_changed(Alteration *alteration, Watched *watched, bool is_rewritten)
{
	const Capture *before = watched->before;
	const Capture *after = plan_if_captured(before->table, AccessShareLock);

	if (after != NULL && ((is_rewritten && watched->is_recomputed) ||
						  appearance_may_differ(before, after, is_rewritten)))
		read_old_rows(alteration, watched);
}

void
alteration_before_rewrite(Oid table)
{
	if (dlist_is_empty(&alterations))
		return;

	Alteration *alteration = dlist_head_element(Alteration, link, &alterations);
	ListCell *cell;

	foreach(cell, alteration->watched)
	{
		Watched *watched = lfirst(cell);

		if (watched->before->table != table || watched->was_rewritten)
			continue;
		watched->was_rewritten = true;
		compare_if_changed(alteration, watched, true);
	}
}

void
alteration_end(const Node *command)
{
	Alteration *alteration =
		dlist_is_empty(&alterations) ? NULL : dlist_head_element(Alteration, link, &alterations);
	ListCell *cell;

	if (alteration == NULL || alteration->command != command)
		return;
	foreach(cell, alteration->watched)
	{
		Watched *watched = lfirst(cell);

		if (!watched->was_rewritten)
			compare_if_changed(alteration, watched, false);

		Capture *after =
			watched->is_compared ? plan_if_captured(watched->before->table, AccessShareLock) : NULL;

		if (after != NULL)
			comparison_add_after(alteration->comparison, after);
	}
	if (alteration->comparison != NULL)
		comparison_end(alteration->comparison);
	MemoryContextDelete(alteration->context);
}
