/*
 * drop.c
 *		Tells receivers of the rows and columns that a DROP is about to take with it.
 *
 * The server says what a command has dropped only when it is gone, and can no longer be read.  So
 * this follows the dependencies beforehand, with the rights and the locks that the command needs.
 */
#include "compat.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/sinval.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "capture/alteration.h"
#include "capture/drop.h"
#include "capture/install.h"
#include "capture/partitions.h"
#include "capture/restore.h"
#include "capture/truncate.h"
#include "store/dependents.h"
#include "store/tables.h"
#include "store/triggers.h"

/* A table that is no partition yet may be one by the time that we have its lock. */
static void
lock_table(Oid table)
{
	if (!get_rel_relispartition(table))
		LockRelationOid(table, AccessExclusiveLock);
	if (!get_rel_relispartition(table))
		return;
	LockRelationOid(get_partition_parent(table, true), AccessExclusiveLock);
	LockRelationOid(table, AccessExclusiveLock);
}

static bool
is_relation(ObjectType type)
{
	return type == OBJECT_TABLE || type == OBJECT_FOREIGN_TABLE || type == OBJECT_VIEW ||
		   type == OBJECT_MATVIEW || type == OBJECT_SEQUENCE || type == OBJECT_INDEX;
}

/* Locks the object, or returns false if the command will skip it or fail. */
static bool
find_object(ObjectType type, Node *name, ObjectAddress *object)
{
	if (is_relation(type))
	{
		Oid id = RangeVarGetRelid(makeRangeVarFromNameList((List *) name), NoLock, true);
		Oid schema = get_rel_namespace(id);

		if (!OidIsValid(schema) ||
			!(owns_schema(schema, GetUserId()) || owns_relation(id, GetUserId())))
			return false;
		if (table_holds_rows(id))
			lock_table(id);
		ObjectAddressSet(*object, RelationRelationId, id);
		return true;
	}

	Relation table;

	*object = get_object_address(type, name, &table, AccessExclusiveLock, true);
	if (!OidIsValid(object->objectId))
		return false;

	Oid schema = get_object_namespace(object);

	if (!OidIsValid(schema) || !owns_schema(schema, GetUserId()))
		check_object_ownership(GetUserId(), type, *object, name, table);
	if (table != NULL)
		relation_close(table, NoLock);
	return true;
}

static Dependents
find_dropped(const Node *command)
{
	Dependents dropped = {0};
	ObjectAddress object;
	ListCell *cell;

	if (IsA(command, DropOwnedStmt))
	{
		foreach(cell, ((const DropOwnedStmt *) command)->roles)
		{
			ObjectAddressSet(object, AuthIdRelationId, get_rolespec_oid(lfirst(cell), false));
			if (has_privs_of_role(GetUserId(), object.objectId))
				dependents_add(&dropped, &object);
		}
		return dropped;
	}

	const DropStmt *drop = (const DropStmt *) command;

	foreach(cell, drop->objects)
		if (find_object(drop->removeType, lfirst(cell), &object))
			dependents_add(&dropped, &object);
	return dropped;
}

/* While we wait for a lock, another transaction can change what goes. */
static Dependents
lock_dropped(const Node *command)
{
	List *locked = NIL;
	ListCell *cell;

	for (;;)
	{
		uint64 changes = SharedInvalidMessageCounter;
		Dependents dropped = find_dropped(command);

		foreach(cell, dropped.tables)
			lock_table(lfirst_oid(cell));
		if (changes == SharedInvalidMessageCounter || equal(locked, dropped.tables))
			return dropped;
		locked = dropped.tables;
	}
}

static void
refuse_row(Capture *capture, TupleTableSlot *row, void *unused)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot drop table \"%s\", which has rows and shares the topic \"%s\"",
				   get_rel_name(capture->table), capture->topic),
			errdetail("Another table may have taken its rows over, and then receivers must keep "
					  "them."),
			errhint("If they should lose the rows, TRUNCATE the table first. If not, call "
					"outbox_uncapture() on it."));
}

static void
refuse_rows(Capture *capture)
{
	capture_each_row(capture, refuse_row, NULL);
}

/* Citus drops a shard when it has moved the rows to another node, and then they are not gone. */
static void
drop_whole_table(Oid id, const List *dropped)
{
	Relation table = relation_open(id, NoLock);

	if (triggers_are_on(table) && !restore_is_under_way() && !table_is_distributed(id) &&
		!install_is_on_shard(id))
	{
		Capture *capture = capture_plan_as(table, table);

		if (OidIsValid(triggers_find_topic(capture->topic, dropped)))
			partitions_each(id, id, refuse_rows);
		else if (!truncate_topic(table, capture))
			partitions_each(id, id, capture_delete_all);
	}
	relation_close(table, NoLock);
}

static void
drop_partition(Oid table, const List *dropped)
{
	Oid parent = get_partition_parent(table, true);
	ListCell *cell;

	foreach(cell, lcons_oid(parent, get_partition_ancestors(parent)))
		if (list_member_oid(dropped, lfirst_oid(cell)))
			return;
	partitions_each(parent, table, capture_delete_all);
}

static bool
has_own_capture(Oid id)
{
	Relation table = relation_open(id, NoLock);
	bool result = !triggers_find_main(table)->tgisclone;

	relation_close(table, NoLock);
	return result;
}

void
drop_begin(const Node *command)
{
	const DropStmt *drop = IsA(command, DropStmt) ? (const DropStmt *) command : NULL;

	if (!IsA(command, DropOwnedStmt) &&
		(drop == NULL || (drop->removeType != OBJECT_TABLE && drop->behavior != DROP_CASCADE)))
		return;

	Dependents dropped = lock_dropped(command);
	ListCell *cell;

	foreach(cell, dropped.tables)
	{
		Oid table = lfirst_oid(cell);

		if (!table_is_captured(table))
			continue;
		if (has_own_capture(table))
			drop_whole_table(table, dropped.tables);
		else
			drop_partition(table, dropped.tables);
	}
	alteration_begin_cuts(command, dropped.columns);
}
