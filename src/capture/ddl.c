/*
 * ddl.c
 *		The event trigger by which captures follow DDL.
 *
 * A command that changes a captured table's rows without firing its triggers either emits the
 * events itself or is refused.  This runs for every role, with that role's rights and search_path.
 */
#include "compat.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "capture/alteration.h"
#include "capture/capture.h"
#include "capture/drop.h"
#include "capture/install.h"
#include "capture/partitions.h"
#include "capture/rename.h"
#include "capture/rules.h"
#include "store/tables.h"
#include "store/triggers.h"

/* The command has locked whatever it names. */
static Oid
resolve(const RangeVar *name)
{
	return RangeVarGetRelid(name, NoLock, true);
}

/* An index can be a partition too. */
static bool
is_table(Oid relation)
{
	return table_holds_rows(relation) || get_rel_relkind(relation) == RELKIND_FOREIGN_TABLE;
}

static void
after_alter_table(Oid table, const AlterTableCmd *command)
{
	switch (command->subtype)
	{
		case AT_AttachPartition:
			partitions_joined(table, resolve(castNode(PartitionCmd, command->def)->name));
			break;
		case AT_DetachPartition:
		case AT_DetachPartitionFinalize:
			partitions_detached(table, resolve(castNode(PartitionCmd, command->def)->name));
			break;
		case AT_AddInherit:
			partitions_joined(resolve(castNode(RangeVar, command->def)), table);
			break;
		case AT_SetUnLogged:
			if (table_is_captured(table))
				rules_require_logged(table, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE);
			break;
		case AT_EnableTrig:
		case AT_EnableAlwaysTrig:
		case AT_EnableReplicaTrig:
		case AT_DisableTrig:
		case AT_EnableTrigAll:
		case AT_DisableTrigAll:
		case AT_EnableTrigUser:
		case AT_DisableTrigUser:
			install_follow_switch(table, command->name);
			break;
		default:
			break;
	}
}

static void
after_create_table(void)
{
	ListCell *table;
	ListCell *parent;

	foreach(table, tables_of_command())
	{
		if (!is_table(lfirst_oid(table)))
			continue;

		foreach(parent, table_parents(lfirst_oid(table)))
			partitions_joined(lfirst_oid(parent), lfirst_oid(table));
	}
}

/* A schema that was dumped under 0.1.0 makes its captures as that did. */
static void
after_create_trigger(void)
{
	ListCell *cell;

	foreach(cell, tables_given_capture_triggers())
	{
		if (!role_may_capture())
			ereport(
				ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to capture table \"%s\"", get_rel_name(lfirst_oid(cell))),
				errhint("It takes the level \"emit\", from outbox_grant()."));
		install_upgrade(lfirst_oid(cell));
		install_fit_shard(lfirst_oid(cell));
	}
}

static void
after_command(const Node *command)
{
	rename_follow(command);
	alteration_end(command);
	if (IsA(command, AlterTableStmt))
	{
		const AlterTableStmt *statement = (const AlterTableStmt *) command;
		Oid table = resolve(statement->relation);
		ListCell *cell;

		if (!is_table(table))
			return;
		foreach(cell, statement->cmds)
			after_alter_table(table, lfirst(cell));
	}
	if (IsA(command, CreateSchemaStmt) ||
		((IsA(command, CreateStmt) || IsA(command, CreateForeignTableStmt)) &&
		 ((const CreateStmt *) command)->inhRelations != NIL))
		after_create_table();
	if (IsA(command, CreateSchemaStmt) || IsA(command, CreateTrigStmt))
		after_create_trigger();
}

/* The whole command has run, so one that drops a key and adds another passes. */
static void
after_drops(void)
{
	ListCell *cell;

	foreach(cell, tables_cut_by_command())
	{
		Relation table = try_relation_open(lfirst_oid(cell), AccessShareLock);

		if (table == NULL)
			continue;
		if (triggers_find_main(table) != NULL && key_find(table).columns == NIL)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot leave captured table \"%s\" without a primary key",
						   RelationGetRelationName(table)),
					errdetail("The primary key names the entity whose events are kept in order."),
					errhint("Add the new key in the same command, or call outbox_uncapture() "
							"first."));

		/* This raises an error if the tenant's column is gone. */
		capture_plan_as(table, table);
		relation_close(table, NoLock);
	}
}

static const EventTriggerData *
require_event_trigger(FunctionCallInfo fcinfo)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("outbox.%s() must be called as an event trigger",
					   get_func_name(fcinfo->flinfo->fn_oid)));
	return (EventTriggerData *) fcinfo->context;
}

/* outbox.capture_follow_rename(), the only event trigger in the script of 0.1.0 */
PG_FUNCTION_INFO_V1(outbox_capture_follow_rename);
Datum
outbox_capture_follow_rename(PG_FUNCTION_ARGS)
{
	rename_follow(require_event_trigger(fcinfo)->parsetree);
	PG_RETURN_VOID();
}

/* outbox.capture_follow_ddl() */
PG_FUNCTION_INFO_V1(outbox_capture_follow_ddl);
Datum
outbox_capture_follow_ddl(PG_FUNCTION_ARGS)
{
	const EventTriggerData *trigger = require_event_trigger(fcinfo);

	if (IsBinaryUpgrade)
		PG_RETURN_VOID();
	if (strcmp(trigger->event, "ddl_command_start") == 0)
	{
		alteration_begin(trigger->parsetree);
		drop_begin(trigger->parsetree);
	}
	else if (strcmp(trigger->event, "table_rewrite") == 0)
		alteration_before_rewrite(
			DatumGetObjectId(OidFunctionCall0(F_PG_EVENT_TRIGGER_TABLE_REWRITE_OID)));
	else if (strcmp(trigger->event, "sql_drop") == 0)
		after_drops();
	else
		after_command(trigger->parsetree);
	PG_RETURN_VOID();
}
