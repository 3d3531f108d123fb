/*
 * capture.c
 *		outbox_capture and outbox_uncapture: put the capture trigger on a table, and take it off.
 *
 * Both run ordinary DDL with the caller's rights.  The trigger itself is in src/capture/.
 */
#include "compat.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "base/input.h"
#include "capture/spec.h"
#include "event/topic.h"
#include "store/triggers.h"

/*
 * Triggers fire in name order.  This sorts before lower-case names, so a row's event comes before
 * those of any further change that the table's other triggers make to it.
 */
#define TRIGGER_NAME "_outbox_capture"

/* Checks ownership before it locks, or anyone could queue for a lock on any table. */
static Relation
open_own_table(FunctionCallInfo fcinfo)
{
	input_require(!PG_ARGISNULL(0), "tbl", "Pass the table's name.");

	Oid table = PG_GETARG_OID(0);

	if (get_rel_name(table) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", table));
	if (!owns_relation(table, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(table)),
					   get_rel_name(table));
	return relation_open(table, ShareRowExclusiveLock);
}

static void
check_table(Relation table)
{
	char kind = table->rd_rel->relkind;

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("cannot capture \"%s\", which is not a table", RelationGetRelationName(table)),
			errhint("Capture the tables that hold its rows."));
	if (RelationGetNamespace(table) == get_namespace_oid("outbox", false))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot capture a table in schema \"outbox\""),
				errhint("Capture one of your own tables."));
	capture_key(table, ERRCODE_INVALID_PARAMETER_VALUE);
}

static void
explain_topic(void *is_default)
{
	if (*(bool *) is_default)
		errcontext("taking the topic from the table's name; pass topic => '...' to choose another");
	else
		errcontext("checking the topic, to which \".inserted\" is added");
}

static void
check_topic(const char *topic, bool is_default)
{
	ErrorContextCallback context = {error_context_stack, explain_topic, &is_default};
	char *longest = psprintf("%s.inserted", topic);

	error_context_stack = &context;
	topic_check(topic, strlen(topic), false);
	topic_check(longest, strlen(longest), false);
	error_context_stack = context.previous;
}

/*
 * A name is taken as it is or, failing that, as SQL would read it: '{Email}' finds the column
 * email.  One that matches nothing is an error, since a misspelt exclusion would be a leak.
 */
static char *
find_column(Relation table, const char *typed, const char *option)
{
	Oid id = RelationGetRelid(table);
	List *parsed;

	if (get_attnum(id, typed) > 0)
		return pstrdup(typed);
	if (SplitIdentifierString(pstrdup(typed), ',', &parsed) && list_length(parsed) == 1 &&
		get_attnum(id, linitial(parsed)) > 0)
		return linitial(parsed);
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("%s names \"%s\", which is not a column of \"%s\"", option, typed,
				   RelationGetRelationName(table)),
			errhint("Spell it as the table does, in the same letter case."));
}

static List *
read_columns(Relation table, ArrayType *array, const char *option)
{
	ArrayIterator iterator = array_create_iterator(array, 0, NULL);
	List *names = NIL;
	Datum element;
	bool is_null;

	if (array_contains_nulls(array) ||
		ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) > MaxHeapAttributeNumber)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("%s must list at most %d columns, and no nulls", option, MaxHeapAttributeNumber),
			errhint("Write it as '{name,email}'."));
	while (array_iterate(iterator, &element, &is_null))
		names = lappend(names, find_column(table, TextDatumGetCString(element), option));
	return names;
}

/* outbox_capture(tbl regclass, topic text, columns text[], exclude text[]) */
PG_FUNCTION_INFO_V1(outbox_capture);
Datum
outbox_capture(PG_FUNCTION_ARGS)
{
	Relation table = open_own_table(fcinfo);
	List *existing = triggers_find(table);
	const char *name = existing != NIL ? ((Trigger *) linitial(existing))->tgname : TRIGGER_NAME;
	CaptureSpec spec = {.all_columns = PG_ARGISNULL(2)};

	check_table(table);
	spec.topic =
		PG_ARGISNULL(1) ? RelationGetRelationName(table) : text_to_cstring(PG_GETARG_TEXT_PP(1));
	check_topic(spec.topic, PG_ARGISNULL(1));
	if (!PG_ARGISNULL(2))
		spec.included = read_columns(table, PG_GETARG_ARRAYTYPE_P(2), "columns");
	if (!PG_ARGISNULL(3))
		spec.excluded = read_columns(table, PG_GETARG_ARRAYTYPE_P(3), "exclude");

	List *arguments = capture_spec_arguments(&spec);

	relation_close(table, NoLock);
	trigger_create(PG_GETARG_OID(0), name, arguments);
	PG_RETURN_VOID();
}

/* outbox_uncapture(tbl regclass) */
PG_FUNCTION_INFO_V1(outbox_uncapture);
Datum
outbox_uncapture(PG_FUNCTION_ARGS)
{
	Relation table = open_own_table(fcinfo);
	List *triggers = triggers_find(table);
	ListCell *cell;

	relation_close(table, NoLock);
	foreach(cell, triggers)
		trigger_drop(PG_GETARG_OID(0), ((Trigger *) lfirst(cell))->tgname);
	PG_RETURN_VOID();
}
