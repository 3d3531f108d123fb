/*
 * tables.c
 *		Catalog queries for captures.
 *
 * Event triggers run these for any role, and some servers hide the catalogs from their roles.  So
 * they run as a superuser.
 */
#include "compat.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "store/tables.h"

static Statement parents = {
	"SELECT inhparent FROM pg_inherits WHERE inhrelid = $1", {OIDOID}, true};

static Statement typed_tables = {"SELECT oid FROM pg_class WHERE reloftype = $1", {OIDOID}, true};

static Statement users_of_type = {
	"SELECT objid FROM pg_type t JOIN pg_depend ON refclassid = t.tableoid AND refobjid IN (t.oid, typarray)"
	" WHERE t.oid = $1 AND deptype = 'n' AND classid IN ('pg_class'::regclass, 'pg_type'::regclass) LIMIT 1",
	{OIDOID},
	true};

static Statement distributed = {
	"SELECT logicalrelid::oid FROM pg_dist_partition WHERE logicalrelid = $1", {OIDOID}, true};

static Statement of_command = {
	"SELECT DISTINCT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass",
	.is_volatile = true};

static Statement given_triggers = {
	"SELECT DISTINCT tgrelid FROM pg_event_trigger_ddl_commands()"
	" JOIN pg_depend USING (classid, objid)"
	" JOIN pg_trigger t ON (t.tableoid, t.oid) = (classid, objid)"
	" JOIN pg_proc p ON (p.tableoid, p.oid) = (refclassid, refobjid)"
	" WHERE pronamespace = 'outbox'::regnamespace AND proname IN ('capture', 'capture_row')",
	.is_volatile = true};

static Statement cut_by_command = {
	"SELECT objid FROM pg_event_trigger_dropped_objects() WHERE object_type = 'table column'"
	" UNION SELECT c.oid FROM pg_event_trigger_dropped_objects()"
	" JOIN pg_namespace n ON nspname = address_names[1]::name"
	" JOIN pg_class c ON relnamespace = n.oid AND relname = address_names[2]::name"
	" WHERE object_type = 'table constraint'",
	.is_volatile = true};

static Statement callable_capture = {
	"SELECT p.oid FROM pg_proc p"
	" JOIN pg_depend ON (classid, objid) = (p.tableoid, p.oid) AND deptype = 'e'"
	" JOIN pg_extension e ON (e.tableoid, e.oid) = (refclassid, refobjid)"
	" WHERE proname = 'outbox_capture' AND extname = 'outbox' AND has_function_privilege($1, p.oid, 'EXECUTE')",
	{OIDOID},
	true};

/* The callers keep the user's search_path, by which they resolve the names in a command. */
Rows
tables_query(Statement *statement, Datum *arguments)
{
	int level = NewGUCNestLevel();
	Oid user;
	int security;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, security | SECURITY_LOCAL_USERID_CHANGE);
	set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	set_config_option("jit", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);

	Rows rows = sql_execute(statement, arguments);

	AtEOXact_GUC(true, level);
	SetUserIdAndSecContext(user, security);
	return rows;
}

static List *
select_oids(Statement *statement, Oid argument)
{
	Rows rows = tables_query(statement, (Datum[]){ObjectIdGetDatum(argument)});
	List *oids = NIL;

	for (int i = 0; i < rows.count; i++)
		oids = lappend_oid(oids, DatumGetObjectId(row_at(&rows, i)->value));
	return oids;
}

char *
table_qualified_name(Oid table)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(table)),
									  get_rel_name(table));
}

bool
table_holds_rows(Oid relation)
{
	char kind = get_rel_relkind(relation);

	return kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE;
}

List *
table_with_partitions(Oid table, LOCKMODE mode)
{
	if (get_rel_relkind(table) != RELKIND_PARTITIONED_TABLE)
		return list_make1_oid(table);
	return find_all_inheritors(table, mode, NULL);
}

List *
table_parents(Oid table)
{
	return select_oids(&parents, table);
}

List *
tables_altered_with(Oid relation, LOCKMODE mode)
{
	List *tables = NIL;
	ListCell *cell;

	if (get_rel_relkind(relation) != RELKIND_COMPOSITE_TYPE)
		return find_all_inheritors(relation, mode, NULL);
	foreach(cell, select_oids(&typed_tables, get_rel_type_id(relation)))
		tables = list_concat(tables, find_all_inheritors(lfirst_oid(cell), mode, NULL));
	return tables;
}

bool
table_serves_as_type(Oid relation)
{
	return get_rel_relkind(relation) == RELKIND_COMPOSITE_TYPE ||
		   select_oids(&users_of_type, get_rel_type_id(relation)) != NIL;
}

bool
table_is_distributed(Oid table)
{
	return OidIsValid(get_relname_relid("pg_dist_partition", PG_CATALOG_NAMESPACE)) &&
		   select_oids(&distributed, table) != NIL;
}

List *
tables_of_command(void)
{
	return select_oids(&of_command, InvalidOid);
}

List *
tables_given_capture_triggers(void)
{
	return select_oids(&given_triggers, InvalidOid);
}

List *
tables_cut_by_command(void)
{
	return select_oids(&cut_by_command, InvalidOid);
}

bool
role_may_capture(void)
{
	return select_oids(&callable_capture, GetUserId()) != NIL;
}
