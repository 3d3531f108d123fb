/*
 * triggers.c
 *		Finds, makes, changes and drops capture triggers.
 */
#include "compat.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "store/catalog.h"
#include "store/sql.h"
#include "store/tables.h"
#include "store/triggers.h"

/* Identifies our locks among the advisory ones; SQL uses 1 and 2. */
#define CAPTURE_LOCK_CLASS 0x6F63
#define TOPIC_LOCK 0
#define CAPTURES_LOCK 1

static const struct
{
	int16 type;
	const char *events;
	const char *scope;
} kinds[] = {
	[ON_INSERT] = {TRIGGER_TYPE_ROW | TRIGGER_TYPE_INSERT, "AFTER INSERT",
				   "ROW WHEN (outbox.capture_row(NEW.tableoid, NULL, NEW.ctid))"},
	[ON_UPDATE] = {TRIGGER_TYPE_ROW | TRIGGER_TYPE_UPDATE, "AFTER UPDATE",
				   "ROW WHEN (outbox.capture_row(OLD.tableoid, OLD.ctid, NEW.ctid))"},
	[ON_DELETE] = {TRIGGER_TYPE_ROW | TRIGGER_TYPE_DELETE, "AFTER DELETE",
				   "ROW WHEN (outbox.capture_row(OLD.tableoid, OLD.ctid, NULL))"},
	[BEFORE_TRUNCATE] = {TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_TRUNCATE, "BEFORE TRUNCATE",
						 "STATEMENT"},
	[AFTER_TRUNCATE] = {TRIGGER_TYPE_TRUNCATE, "AFTER TRUNCATE", "STATEMENT"},
	[ON_ANY_ROW] = {TRIGGER_TYPE_ROW | TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE |
						TRIGGER_TYPE_DELETE,
					"AFTER INSERT OR UPDATE OR DELETE", "ROW"},
};

static Oid
trigger_function(void)
{
	return catalog_function("capture", get_namespace_oid("outbox", false));
}

/* The relation cache frees its own whenever the table's entry is rebuilt. */
static Trigger *
copy_trigger(Trigger *trigger)
{
	return CopyTriggerDesc(&(TriggerDesc){.triggers = trigger, .numtriggers = 1})->triggers;
}

List *
triggers_find(Relation table)
{
	Oid function = trigger_function();
	List *ours = NIL;

	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers; i++)
		if (table->trigdesc->triggers[i].tgfoid == function)
			ours = lappend(ours, copy_trigger(&table->trigdesc->triggers[i]));
	return ours;
}

Trigger *
triggers_find_kind(Relation table, TriggerKind kind)
{
	Oid function = trigger_function();

	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers; i++)
	{
		Trigger *trigger = &table->trigdesc->triggers[i];

		if (trigger->tgfoid == function && trigger->tgtype == kinds[kind].type &&
			(trigger->tgnargs > 0) == (kind == ON_INSERT || kind == ON_ANY_ROW) &&
			(trigger->tgqual != NULL) == (kind <= ON_DELETE))
			return copy_trigger(trigger);
	}
	return NULL;
}

Trigger *
triggers_find_main(Relation table)
{
	Trigger *trigger = triggers_find_kind(table, ON_INSERT);

	return trigger != NULL ? trigger : triggers_find_kind(table, ON_ANY_ROW);
}

bool
table_is_captured(Oid table)
{
	Relation relation = try_table_open(table, AccessShareLock);
	bool result = relation != NULL && triggers_find_main(relation) != NULL;

	if (relation != NULL)
		table_close(relation, NoLock);
	return result;
}

bool
triggers_are_on(Relation table)
{
	const Trigger *trigger = triggers_find_main(table);
	char role = SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA ?
					TRIGGER_FIRES_ON_REPLICA :
					TRIGGER_FIRES_ON_ORIGIN;

	return trigger != NULL &&
		   (trigger->tgenabled == role || trigger->tgenabled == TRIGGER_FIRES_ALWAYS);
}

/* With a topic, only the tables that were themselves captured under it.  This sees every commit. */
static List *
find_captured(const char *topic)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	List *tables = NIL;
	ScanKeyData is_ours;
	HeapTuple tuple;

	ScanKeyInit(&is_ours, Anum_pg_trigger_tgfoid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(trigger_function()));

	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 1, &is_ours);

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);
		bool is_null;
		Datum arguments = heap_getattr(tuple, Anum_pg_trigger_tgargs, catalog->rd_att, &is_null);

		if (trigger->tgnargs > 0 &&
			(topic == NULL || (!OidIsValid(trigger->tgparentid) &&
							   strcmp(VARDATA_ANY(DatumGetByteaPP(arguments)), topic) == 0)))
			tables = lappend_oid(tables, trigger->tgrelid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tables;
}

List *
triggers_captured_tables(void)
{
	return find_captured(NULL);
}

Oid
triggers_find_topic(const char *topic, const List *except)
{
	List *others = list_difference_oid(find_captured(topic), except);

	return others != NIL ? linitial_oid(others) : InvalidOid;
}

static void
take_lock(uint32 kind, uint32 key, LOCKMODE mode)
{
	LOCKTAG lock;

	SET_LOCKTAG_ADVISORY(lock, MyDatabaseId, kind, key, CAPTURE_LOCK_CLASS);
	LockAcquire(&lock, mode, false, false);
}

void
triggers_lock_topic(const char *topic)
{
	take_lock(TOPIC_LOCK, hash_bytes((const unsigned char *) topic, (int) strlen(topic)),
			  ExclusiveLock);
}

void
triggers_announce_capture(void)
{
	take_lock(CAPTURES_LOCK, 0, RowExclusiveLock);
}

void
triggers_await_captures(void)
{
	take_lock(CAPTURES_LOCK, 0, ShareLock);
	AcceptInvalidationMessages();
}

static void
run_command(const char *command)
{
	SPI_connect();
	if (SPI_execute(command, false, 0) != SPI_OK_UTILITY)
		elog(ERROR, "could not run: %s", command);
	SPI_finish();
}

void
trigger_create(Oid table, TriggerKind kind, const char *name, const List *arguments)
{
	StringInfoData list;
	ListCell *cell;

	initStringInfo(&list);
	foreach(cell, arguments)
		appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "", quote_literal_cstr(lfirst(cell)));
	run_command(psprintf(
		"CREATE OR REPLACE TRIGGER %s %s ON %s FOR EACH %s EXECUTE FUNCTION outbox.capture(%s)",
		quote_identifier(name), kinds[kind].events, table_qualified_name(table), kinds[kind].scope,
		list.data));
}

void
trigger_drop(Oid table, const char *name)
{
	run_command(
		psprintf("DROP TRIGGER %s ON %s", quote_identifier(name), table_qualified_name(table)));
}

void
trigger_add_directly(Oid table, TriggerKind kind, const char *name, char enabled)
{
	CreateTrigStmt *command = makeNode(CreateTrigStmt);

	Assert(kind == BEFORE_TRUNCATE || kind == AFTER_TRUNCATE);
	command->trigname = pstrdup(name);
	command->timing = kinds[kind].type & TRIGGER_TYPE_TIMING_MASK;
	command->events = TRIGGER_TYPE_TRUNCATE;
	CreateTriggerFiringOn(command, NULL, table, InvalidOid, InvalidOid, InvalidOid,
						  trigger_function(), InvalidOid, NULL, false, false, enabled);
	CommandCounterIncrement();
}

void
trigger_remove_directly(Oid trigger)
{
	performDeletion(&(ObjectAddress){TriggerRelationId, trigger, 0}, DROP_RESTRICT,
					PERFORM_DELETION_INTERNAL);
	CommandCounterIncrement();
}

static void
update_trigger(Relation table, Oid trigger, int count, int *columns, Datum *values)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	HeapTuple tuple = get_catalog_object_by_oid(catalog, Anum_pg_trigger_oid, trigger);

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "could not find trigger %u", trigger);
	tuple = heap_modify_tuple_by_cols(tuple, RelationGetDescr(catalog), count, columns, values,
									  palloc0(count * sizeof(bool)));
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CacheInvalidateRelcache(table);
	CommandCounterIncrement();
}

void
trigger_set_arguments(Relation table, Oid trigger, const List *arguments)
{
	StringInfoData packed;
	ListCell *cell;

	initStringInfo(&packed);
	foreach(cell, arguments)
		appendBinaryStringInfo(&packed, lfirst(cell), strlen(lfirst(cell)) + 1);
	update_trigger(table, trigger, 2, (int[]){Anum_pg_trigger_tgnargs, Anum_pg_trigger_tgargs},
				   (Datum[]){Int16GetDatum(list_length(arguments)),
							 PointerGetDatum(cstring_to_text_with_len(packed.data, packed.len))});
}

void
trigger_set_enabled(Relation table, Oid trigger, char enabled)
{
	update_trigger(table, trigger, 1, (int[]){Anum_pg_trigger_tgenabled},
				   (Datum[]){CharGetDatum(enabled)});
}
