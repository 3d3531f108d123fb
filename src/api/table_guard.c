/*
 * table_guard.c
 *		Refuses DDL on our own tables that could lose events.
 *
 * outbox_emit writes its row directly, and the relay fires no user's trigger.  So a
 * trigger, rule or constraint would be ignored with no error, and a tool that copies a
 * table and catches up through a trigger, as pg_repack does, would lose rows.  An
 * added column would make the dump unrestorable, and a unique index would let an
 * emit wait while it holds the horizon.
 *
 * What is known to be harmless is allowed, and all else refused.
 */
#include "compat.h"

#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "commands/event_trigger.h"
#include "commands/extension.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#define REBUILD_HINT \
	"Copy rows to a table of your own, as with a publication. To compact this one, use VACUUM " \
	"FULL, and run pg_repack with --exclude-extension=outbox."

/* The table or sequence of ours that has this name, or whose index has it.  Otherwise invalid. */
static Oid
find_ours(const RangeVar *name)
{
	Oid relation = name ? RangeVarGetRelid(name, NoLock, true) : InvalidOid;

	if (!OidIsValid(relation) || get_rel_namespace(relation) != get_namespace_oid("outbox", true))
		return InvalidOid;
	if (get_rel_relkind(relation) == RELKIND_INDEX)
		relation = IndexGetRelation(relation, true);

	Oid extension = getExtensionOfObject(RelationRelationId, relation);

	if (!OidIsValid(extension) || extension != get_extension_oid("outbox", true) ||
		(creating_extension && CurrentExtensionObject == extension))
		return InvalidOid;
	return get_rel_relkind(relation) == RELKIND_VIEW ? InvalidOid : relation;
}

static void
refuse_on(const RangeVar *name, const char *action)
{
	Oid table = find_ours(name);

	if (OidIsValid(table))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot %s outbox.%s", action, get_rel_name(table)),
				errdetail("outbox depends on how this relation is defined, and could lose events."),
				errhint(REBUILD_HINT));
}

/* Only users' own statements write these two tables, so triggers and constraints work on them. */
static void
refuse_if_ignored(const RangeVar *name, const char *action)
{
	if (name && strcmp(name->relname, "subscriber") != 0 && strcmp(name->relname, "inbox") != 0)
		refuse_on(name, action);
}

static bool
is_harmless(const AlterTableCmd *command)
{
	switch (command->subtype)
	{
		case AT_ChangeOwner:
		case AT_ClusterOn:
		case AT_DropCluster:
		case AT_SetLogged:
		case AT_SetTableSpace:
		case AT_SetRelOptions:
		case AT_ResetRelOptions:
		case AT_SetOptions:
		case AT_ResetOptions:
		case AT_SetStatistics:
		case AT_SetCompression:
		case AT_ReplicaIdentity:
		case AT_EnableRowSecurity:
		case AT_DisableRowSecurity:
		case AT_ForceRowSecurity:
		case AT_NoForceRowSecurity:

		/* pg_restore --disable-triggers and test fixtures use these. */
		case AT_EnableTrig:
		case AT_EnableAlwaysTrig:
		case AT_EnableReplicaTrig:
		case AT_DisableTrig:
		case AT_EnableTrigAll:
		case AT_DisableTrigAll:
		case AT_EnableTrigUser:
		case AT_DisableTrigUser:
			return true;
		default:
			return false;
	}
}

static void check_node(const Node *node);

static void
check_alter_table(const AlterTableStmt *statement)
{
	ListCell *cell;

	foreach(cell, statement->cmds)
	{
		const AlterTableCmd *command = lfirst(cell);

		if (command->subtype == AT_AddConstraint || command->subtype == AT_DropConstraint)
			refuse_if_ignored(statement->relation, "change the constraints of");
		else if (!is_harmless(command))
			refuse_on(statement->relation, "make this change to");
		if (command->subtype != AT_DropInherit)
			check_node(command->def);
	}
}

/* The relay and the emit find these by name.  Without the others, only speed suffers. */
static bool
is_vital_index(const RangeVar *name)
{
	return strcmp(name->relname, "event_pkey") == 0 || strcmp(name->relname, "change_pkey") == 0 ||
		   strcmp(name->relname, "event_idempotency_key") == 0;
}

static void
check_drop(const DropStmt *statement)
{
	ListCell *cell;

	if (statement->removeType != OBJECT_INDEX)
		return;
	foreach(cell, statement->objects)
		if (is_vital_index(makeRangeVarFromNameList(lfirst(cell))))
			refuse_on(makeRangeVarFromNameList(lfirst(cell)), "drop this index of");
}

static void
check_rename(const RenameStmt *statement)
{
	if (statement->renameType == OBJECT_INDEX ? is_vital_index(statement->relation) :
												statement->renameType != OBJECT_POLICY)
		refuse_on(statement->relation, "rename anything in");
}

static void
check_list(const List *nodes)
{
	ListCell *cell;

	foreach(cell, nodes)
		check_node(lfirst(cell));
}

/* A command, or a part of the definition of any table. */
static void
check_node(const Node *node)
{
	switch (node ? nodeTag(node) : T_Invalid)
	{
		case T_AlterTableStmt:
			check_alter_table((const AlterTableStmt *) node);
			break;
		case T_CreateTrigStmt:
			refuse_if_ignored(((const CreateTrigStmt *) node)->relation, "add a trigger to");
			break;
		case T_RuleStmt:
			refuse_on(((const RuleStmt *) node)->relation, "add a rule to");
			break;
		case T_IndexStmt:
			if (((const IndexStmt *) node)->unique)
				refuse_if_ignored(((const IndexStmt *) node)->relation, "add a unique index to");
			break;
		case T_DropStmt:
			check_drop((const DropStmt *) node);
			break;
		case T_RenameStmt:
			check_rename((const RenameStmt *) node);
			break;
		case T_AlterObjectSchemaStmt:
			refuse_on(((const AlterObjectSchemaStmt *) node)->relation, "move");
			break;
		case T_CreateSchemaStmt:
			check_list(((const CreateSchemaStmt *) node)->schemaElts);
			break;
		case T_CreateStmt:
		case T_CreateForeignTableStmt:
			check_list(((const CreateStmt *) node)->tableElts);
			check_list(((const CreateStmt *) node)->inhRelations);
			break;
		case T_ColumnDef:
			check_list(((const ColumnDef *) node)->constraints);
			break;
		case T_Constraint:
			refuse_if_ignored(((const Constraint *) node)->pktable, "add a foreign key to");
			break;
		case T_RangeVar:
			refuse_on((const RangeVar *) node, "inherit from");
			break;
		case T_PartitionCmd:
			refuse_on(((const PartitionCmd *) node)->name, "make a partition of");
			break;
		default:
			break;
	}
}

/* outbox.guard_tables(), on ddl_command_start */
PG_FUNCTION_INFO_V1(outbox_guard_tables);
Datum
outbox_guard_tables(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("outbox.guard_tables() must be called as an event trigger"));

	const Node *command = ((EventTriggerData *) fcinfo->context)->parsetree;

	if (IsA(command, RenameStmt) && ((const RenameStmt *) command)->renameType == OBJECT_SCHEMA &&
		strcmp(((const RenameStmt *) command)->subname, "outbox") == 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot rename schema outbox"),
				errhint("The extension finds its tables by that name."));
	if (!IsBinaryUpgrade)
		check_node(command);
	PG_RETURN_VOID();
}
