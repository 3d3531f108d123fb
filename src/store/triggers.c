/*
 * triggers.c
 *		Finds, makes, changes and drops capture triggers.
 */
#include "compat.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "store/catalog.h"
#include "store/sql.h"
#include "store/triggers.h"

/* The command's relation and, if that is a composite type, the tables made OF it. */
static Statement altered_relations = {
	"SELECT objid FROM pg_event_trigger_ddl_commands()"
	" UNION SELECT typed.oid FROM pg_event_trigger_ddl_commands()"
	" JOIN pg_class composite ON composite.oid = objid AND composite.relkind = 'c'"
	" JOIN pg_class typed ON typed.reloftype = composite.reltype",
	.is_volatile = true};

List *
triggers_find(Relation table)
{
	Oid function = catalog_function("capture", get_namespace_oid("outbox", false));
	TriggerDesc *all = CopyTriggerDesc(table->trigdesc);
	List *ours = NIL;

	for (int i = 0; all != NULL && i < all->numtriggers; i++)
		if (all->triggers[i].tgfoid == function)
			ours = lappend(ours, &all->triggers[i]);
	return ours;
}

static char *
qualified_name(Oid table)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(table)),
									  get_rel_name(table));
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
trigger_create(Oid table, const char *name, const List *arguments)
{
	StringInfoData list;
	ListCell *cell;

	initStringInfo(&list);
	foreach(cell, arguments)
		appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "", quote_literal_cstr(lfirst(cell)));
	run_command(psprintf("CREATE OR REPLACE TRIGGER %s AFTER INSERT OR UPDATE OR DELETE ON %s "
						 "FOR EACH ROW EXECUTE FUNCTION outbox.capture(%s)",
						 quote_identifier(name), qualified_name(table), list.data));
}

void
trigger_drop(Oid table, const char *name)
{
	run_command(psprintf("DROP TRIGGER %s ON %s", quote_identifier(name), qualified_name(table)));
}

void
trigger_set_arguments(Oid trigger, const List *arguments)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	HeapTuple tuple = get_catalog_object_by_oid(catalog, Anum_pg_trigger_oid, trigger);
	int columns[] = {Anum_pg_trigger_tgnargs, Anum_pg_trigger_tgargs};
	Datum values[2];
	bool nulls[2] = {false, false};
	StringInfoData packed;
	ListCell *cell;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "could not find trigger %u", trigger);

	initStringInfo(&packed);
	foreach(cell, arguments)
		appendBinaryStringInfo(&packed, lfirst(cell), strlen(lfirst(cell)) + 1);
	values[0] = Int16GetDatum(list_length(arguments));
	values[1] = PointerGetDatum(cstring_to_text_with_len(packed.data, packed.len));

	tuple = heap_modify_tuple_by_cols(tuple, RelationGetDescr(catalog), lengthof(columns), columns,
									  values, nulls);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
}

List *
triggers_altered_tables(void)
{
	Rows rows = sql_run(&altered_relations, 0);
	List *tables = NIL;

	for (int i = 0; i < rows.count; i++)
		tables = list_concat(
			tables, find_all_inheritors(DatumGetObjectId(row_at(&rows, i)->value), NoLock, NULL));
	return tables;
}
