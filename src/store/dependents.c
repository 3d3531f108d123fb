/*
 * dependents.c
 *		Follows pg_depend as DROP ... CASCADE does.
 */
#include "compat.h"

#include "utils/snapmgr.h"

#include "store/dependents.h"
#include "store/tables.h"

/* What depends on an object goes with it, and so does anything that it is an internal part of. */
static Statement relations_and_columns = {
	"WITH RECURSIVE dropped (class, id, part) AS ("
	"   SELECT $1, $2, 0"
	"   UNION SELECT classid, objid, 0 FROM pg_shdepend JOIN pg_database d ON d.oid = dbid"
	"   WHERE (refclassid, refobjid, deptype, datname) = ($1, $2, 'o', current_database())"
	"   UNION SELECT next.* FROM dropped, LATERAL ("
	"     SELECT classid, objid, objsubid FROM pg_depend"
	"     WHERE (refclassid, refobjid) = (class, id) AND part IN (0, refobjsubid)"
	"     UNION ALL SELECT refclassid, refobjid, refobjsubid FROM pg_depend"
	"     WHERE (classid, objid) = (class, id) AND part IN (0, objsubid) AND deptype IN ('i', 'e')"
	"     OFFSET 0) next)"
	" SELECT id, part FROM ("
	"   SELECT *, min(part) OVER (PARTITION BY id) AS least FROM dropped"
	"   WHERE class = 'pg_class'::regclass) relations"
	" WHERE part = 0 OR least > 0 ORDER BY id",
	{OIDOID, OIDOID}};

void
dependents_add(Dependents *dependents, const ObjectAddress *object)
{
	/* DDL acts on the catalogs as they are, whatever the transaction's snapshot shows. */
	PushActiveSnapshot(GetLatestSnapshot());

	Rows rows = tables_query(&relations_and_columns, (Datum[]){ObjectIdGetDatum(object->classId),
															   ObjectIdGetDatum(object->objectId)});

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
			dependents->tables = list_append_unique_oid(dependents->tables, relation);
	}
}
