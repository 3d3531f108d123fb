/*
 * capture.c
 *		outbox_capture and outbox_uncapture: check a table, and make or drop its triggers.
 *
 * Both run ordinary DDL with the caller's rights.  The rest is in src/capture/.
 */
#include "compat.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "base/input.h"
#include "capture/install.h"
#include "capture/key.h"
#include "capture/rules.h"
#include "event/topic.h"
#include "store/tables.h"
#include "store/triggers.h"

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
}

static void
check_not_by_parent(Relation table)
{
	const Trigger *existing = triggers_find_main(table);

	if (existing != NULL && existing->tgisclone)
		input_refuse(
			errmsg("partition \"%s\" is captured with its parent", RelationGetRelationName(table)),
			errhint("Pass the parent instead."));
}

static void
check_family(Oid table)
{
	ListCell *cell;

	foreach(cell, table_with_partitions(table, ShareRowExclusiveLock))
	{
		Relation member = relation_open(lfirst_oid(cell), NoLock);

		/* A key that was added with ONLY may not have reached every partition yet. */
		key_require(member, ERRCODE_INVALID_PARAMETER_VALUE);
		relation_close(member, NoLock);
		rules_require_logged(lfirst_oid(cell), ERRCODE_INVALID_PARAMETER_VALUE);
		if (lfirst_oid(cell) != table)
			rules_require_one_capture(lfirst_oid(cell), ERRCODE_INVALID_PARAMETER_VALUE);
	}
	if (get_rel_relkind(table) == RELKIND_RELATION)
		foreach(cell, find_inheritance_children(table, AccessShareLock))
			rules_require_captured_heir(table, lfirst_oid(cell), ERRCODE_INVALID_PARAMETER_VALUE);
}

/* Two tables may share a topic, and with it their entities, but only if someone has chosen that. */
static void
check_default_topic(Relation table, const char *topic)
{
	const Trigger *existing = triggers_find_main(table);

	if (existing != NULL && strcmp(capture_spec_read(existing).topic, topic) == 0)
		return;
	triggers_lock_topic(topic);

	Oid other = triggers_find_topic(topic, list_make1_oid(RelationGetRelid(table)));

	if (OidIsValid(other))
		input_refuse(errmsg("table %s is captured under the topic \"%s\" already",
							table_qualified_name(other), topic),
					 errdetail("Rows of the two tables would be taken for each other."),
					 errhint("Choose another, such as topic => '%s.%s'.",
							 get_namespace_name(RelationGetNamespace(table)), topic));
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

/* A stored row has null for a virtual column, whatever its value. */
static void
require_stored(Relation table, const List *names, const char *option)
{
	ListCell *cell;

	foreach(cell, names)
	{
		AttrNumber number = get_attnum(RelationGetRelid(table), lfirst(cell));

		if (TupleDescAttr(RelationGetDescr(table), number - 1)->attgenerated ==
			ATTRIBUTE_GENERATED_VIRTUAL)
			input_refuse(
				errmsg("%s names \"%s\", which is a virtual column", option, (char *) lfirst(cell)),
				errhint("Make it STORED."));
	}
}

/*
 * outbox_capture(tbl regclass, topic text, columns text[], exclude text[], tenant_column text)
 *
 * The script of 0.1.0 declares it without the last, and has none of the later triggers' functions.
 */
PG_FUNCTION_INFO_V1(outbox_capture);
Datum
outbox_capture(PG_FUNCTION_ARGS)
{
	triggers_announce_capture();

	Relation table = open_own_table(fcinfo);
	Oid id = RelationGetRelid(table);
	bool is_0_1_0 = PG_NARGS() == 4;
	CaptureSpec spec = {.all_columns = PG_ARGISNULL(2)};

	check_table(table);
	check_not_by_parent(table);
	check_family(id);
	spec.topic = PG_ARGISNULL(1) ? pstrdup(RelationGetRelationName(table)) :
								   text_to_cstring(PG_GETARG_TEXT_PP(1));
	check_topic(spec.topic, PG_ARGISNULL(1));
	if (PG_ARGISNULL(1))
		check_default_topic(table, spec.topic);
	if (!PG_ARGISNULL(2))
		spec.included = read_columns(table, PG_GETARG_ARRAYTYPE_P(2), "columns");
	if (!PG_ARGISNULL(3))
		spec.excluded = read_columns(table, PG_GETARG_ARRAYTYPE_P(3), "exclude");
	if (!is_0_1_0 && !PG_ARGISNULL(4))
		spec.tenant_names =
			list_make1(find_column(table, text_to_cstring(PG_GETARG_TEXT_PP(4)), "tenant_column"));
	require_stored(table, spec.included, "columns");
	require_stored(table, spec.tenant_names, "tenant_column");
	relation_close(table, NoLock);

	if (is_0_1_0)
		install_as_in_0_1_0(id, &spec);
	else
		install_capture(id, &spec);
	PG_RETURN_VOID();
}

/* outbox_uncapture(tbl regclass) */
PG_FUNCTION_INFO_V1(outbox_uncapture);
Datum
outbox_uncapture(PG_FUNCTION_ARGS)
{
	Relation table = open_own_table(fcinfo);

	check_not_by_parent(table);
	relation_close(table, NoLock);
	install_remove(PG_GETARG_OID(0));
	PG_RETURN_VOID();
}

/* For the update from 0.1.0. */
PG_FUNCTION_INFO_V1(outbox_upgrade_captures);
Datum
outbox_upgrade_captures(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	foreach(cell, triggers_captured_tables())
	{
		LockRelationOid(lfirst_oid(cell), ShareRowExclusiveLock);
		install_upgrade(lfirst_oid(cell));
	}
	PG_RETURN_VOID();
}
