/*
 * appearance.c
 *		Tells from a table's definition alone whether receivers could see its rows change.
 *
 * A "yes" costs two reads of the table under an exclusive lock, so the usual harmless changes are
 * told apart.
 */
#include "compat.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "parser/parse_type.h"
#include "utils/lsyscache.h"

#include "capture/appearance.h"

static List *
identifying_columns(const Capture *capture)
{
	List *columns = list_copy(capture->key.columns);

	return capture->tenant != 0 ? lappend_int(columns, capture->tenant) : columns;
}

/* Those of which an event shows anything. */
static List *
shown_columns(const Capture *capture)
{
	return list_concat(identifying_columns(capture), capture->columns);
}

static bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

/* No USING, or USING name::type, which is how some frameworks write every change of type. */
static bool
is_plain_cast(const Node *expression, const char *name)
{
	if (expression == NULL)
		return true;
	if (IsA(expression, TypeCast))
	{
		const TypeCast *cast = (const TypeCast *) expression;

		return is_integer(LookupTypeNameOid(NULL, cast->typeName, true)) &&
			   is_plain_cast(cast->arg, name);
	}
	return IsA(expression, ColumnRef) &&
		   strcmp(NameListToString(((const ColumnRef *) expression)->fields), name) == 0;
}

/* The commonest rewrite of a large table, from integer to bigint, changes no value. */
bool
appearance_is_recomputed(const AlterTableCmd *command, const Capture *capture)
{
	if (command->subtype != AT_AlterColumnType && !sets_expression(command))
		return false;

	AttrNumber column = get_attnum(capture->table, command->name);

	if (!list_member_int(shown_columns(capture), column))
		return false;
	if (sets_expression(command) || !is_integer(get_atttype(capture->table, column)))
		return true;

	const ColumnDef *definition = castNode(ColumnDef, command->def);

	return !is_integer(LookupTypeNameOid(NULL, definition->typeName, true)) ||
		   !is_plain_cast(definition->raw_default, command->name);
}

static bool
is_type(Oid type, Oid wanted)
{
	return type == wanted;
}

bool
appearance_has_type(const Capture *capture, Oid type)
{
	ListCell *cell;

	foreach(cell, shown_columns(capture))
		if (type_contains(capture->converters[lfirst_int(cell) - 1].type, is_type, type))
			return true;
	return false;
}

static bool
is_string(Oid type)
{
	return type == TEXTOID || type == VARCHAROID;
}

/* Whether a key or a tenant keeps its text, if it keeps its value. */
static bool
is_spelt_alike(Form_pg_attribute a, Form_pg_attribute b)
{
	if (is_integer(a->atttypid) && is_integer(b->atttypid))
		return true;
	return a->attcollation == b->attcollation &&
		   ((is_string(a->atttypid) && is_string(b->atttypid)) ||
			(a->atttypid == b->atttypid && a->atttypmod == b->atttypmod));
}

/* Whether a value keeps its JSON, if it keeps its bytes or its number. */
static bool
is_shown_alike(Oid a, Oid b)
{
	return getBaseType(a) == getBaseType(b) || (is_integer(a) && is_integer(b)) ||
		   (TypeCategory(a) == TYPCATEGORY_STRING && TypeCategory(b) == TYPCATEGORY_STRING);
}

static bool
has_other_identities(const Capture *before, const Capture *after)
{
	ListCell *cell;

	if (!equal(before->key.columns, after->key.columns) || before->tenant != after->tenant)
		return true;
	foreach(cell, identifying_columns(before))
		if (!is_spelt_alike(TupleDescAttr(before->descriptor, lfirst_int(cell) - 1),
							TupleDescAttr(after->descriptor, lfirst_int(cell) - 1)))
			return true;
	return false;
}

/* Another name, or another type that changes the JSON with no rewrite, as timestamptz does. */
static bool
has_other_forms(const Capture *before, const Capture *after)
{
	ListCell *cell;

	foreach(cell, before->columns)
	{
		Form_pg_attribute was = TupleDescAttr(before->descriptor, lfirst_int(cell) - 1);
		Form_pg_attribute is = TupleDescAttr(after->descriptor, lfirst_int(cell) - 1);

		if (!list_member_int(after->columns, was->attnum) ||
			strcmp(NameStr(was->attname), NameStr(is->attname)) != 0 ||
			!is_shown_alike(was->atttypid, is->atttypid))
			return true;
	}
	return false;
}

/* Without a rewrite, a column that was added has values only if the catalog holds one for all. */
static bool
has_new_values(const Capture *before, const Capture *after, bool is_rewritten)
{
	ListCell *cell;

	foreach(cell, list_difference_int(after->columns, before->columns))
		if (lfirst_int(cell) <= before->descriptor->natts || is_rewritten ||
			TupleDescAttr(after->descriptor, lfirst_int(cell) - 1)->atthasmissing)
			return true;
	return false;
}

bool
appearance_may_differ(const Capture *before, const Capture *after, bool is_rewritten)
{
	return has_other_identities(before, after) || has_other_forms(before, after) ||
		   has_new_values(before, after, is_rewritten);
}
