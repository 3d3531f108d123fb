/*
 * dependents.c
 *		Follows pg_depend as DROP ... CASCADE does.
 */
#include "compat.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "store/dependents.h"
#include "store/tables.h"

/* What depends on an object goes with it, and so does anything that it is an internal part of. */
static Statement relations_and_columns = {
	"WITH RECURSIVE dropped (class, id, part) AS ("
	"   SELECT $1, $2, 0"
	"   UNION SELECT classid, objid, 0 FROM pg_shdepend"
	"   WHERE (refclassid, refobjid, dbid, deptype) = ($1, $2, $3, 'o')"
	"   UNION SELECT next.* FROM dropped, LATERAL ("
	"     SELECT classid, objid, objsubid FROM pg_depend"
	"     WHERE (refclassid, refobjid) = (class, id) AND part IN (0, refobjsubid)"
	"     UNION ALL SELECT refclassid, refobjid, refobjsubid FROM pg_depend"
	"     WHERE (classid, objid) = (class, id) AND part IN (0, objsubid) AND deptype IN ('i', 'e')"
	"     OFFSET 0) next)"
	" SELECT id, part FROM ("
	"   SELECT *, min(part) OVER (PARTITION BY id) AS least FROM dropped"
	"   WHERE class = 'pg_class'::regclass) relations"
	" WHERE part = 0 OR least > 0",
	{OIDOID, OIDOID, OIDOID}};

void
dependents_add(Dependents *dependents, const ObjectAddress *object)
{
	/* DDL acts on the catalogs as they are, whatever the transaction's snapshot shows. */
	PushActiveSnapshot(GetLatestSnapshot());

	Rows rows = tables_query(&relations_and_columns, (Datum[]){ObjectIdGetDatum(object->classId),
															   ObjectIdGetDatum(object->objectId),
															   ObjectIdGetDatum(MyDatabaseId)});

	PopActiveSnapshot();
	for (int i = 0; i < rows.count; i++)
	{
		Oid relation = DatumGetObjectId(row_at(&rows, i)[0].value);
		int number = cell_int4(&row_at(&rows, i)[1]);

		if (number > 0)
		{
			ObjectAddress *column = palloc(sizeof(ObjectAddress));

			ObjectAddressSubSet(*column, RelationRelationId, relation, number);
			dependents->columns = lappend(dependents->columns, column);
		}
		else if (table_holds_rows(relation))
			dependents->tables = lappend_oid(dependents->tables, relation);
	}
	list_sort(dependents->tables, list_oid_cmp);
	list_deduplicate_oid(dependents->tables);
}
