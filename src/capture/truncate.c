/*
 * truncate.c
 *		Tells receivers that a table's rows are gone.
 *
 * TOPIC.truncated means that all the topic's rows are.  So a partition that is truncated by itself,
 * or a table that shares its topic, emits a "deleted" for each row instead.  So does a table whose
 * topic leaves no room for the longer ending.
 *
 * Other triggers of the same TRUNCATE can write to the table, before its rows go or after.  Those
 * writes emit nothing, and whatever rows the table has at the end are then "inserted".
 */
#include "compat.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "lib/ilist.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"

#include "capture/truncate.h"
#include "event/tenant.h"
#include "event/topic.h"
#include "store/tables.h"
#include "store/triggers.h"

/*
 * Tables whose receivers have been told.  It goes with the command's memory.  That can outlast a
 * command that has failed, as in an SQL function, but the subtransaction is then no longer current.
 */
typedef struct Truncation
{
	dlist_node link;
	MemoryContextCallback on_end;
	TransactionId made_by;
	List *tables;
} Truncation;

static dlist_head truncations = DLIST_STATIC_INIT(truncations);

static Truncation *
find_truncation(Oid table)
{
	dlist_iter iterator;

	dlist_foreach(iterator, &truncations)
	{
		Truncation *truncation = dlist_container(Truncation, link, iterator.cur);

		if (TransactionIdIsCurrentTransactionId(truncation->made_by) &&
			list_member_oid(truncation->tables, table))
			return truncation;
	}
	return NULL;
}

bool
truncate_is_under_way(Oid table)
{
	return find_truncation(table) != NULL;
}

static void
forget_truncation(void *truncation)
{
	dlist_delete(&((Truncation *) truncation)->link);
}

static void
note_truncation(const List *tables, MemoryContext command)
{
	MemoryContext caller = MemoryContextSwitchTo(command);
	Truncation *truncation = palloc(sizeof(Truncation));

	truncation->made_by = GetCurrentTransactionId();
	truncation->tables = list_copy(tables);
	truncation->on_end = (MemoryContextCallback){.func = forget_truncation, .arg = truncation};
	dlist_push_head(&truncations, &truncation->link);
	MemoryContextRegisterResetCallback(command, &truncation->on_end);
	MemoryContextSwitchTo(caller);
}

static void
emit_truncated(const char *topic, text *tenant)
{
	Image about = {.entity = cstring_to_text(topic), .tenant = tenant};

	image_emit(topic, "truncated", &about, image_payload(NULL, NULL), 0);
}

static void
tell_tenant(Capture *capture, TupleTableSlot *row, void *told)
{
	text *tenant = capture_tenant(capture, row);
	bool was_told = true;

	if (tenant != NULL)
		hash_search(told, text_to_cstring(tenant), HASH_ENTER, &was_told);
	if (!was_told)
		emit_truncated(capture->topic, tenant);
}

/* A tenant gets only its own events, so each that has rows needs one of its own. */
static void
tell_tenants(Relation root)
{
	HASHCTL layout = {.keysize = TENANT_MAX_BYTES + 1,
					  .entrysize = TENANT_MAX_BYTES + 1,
					  .hcxt = CurrentMemoryContext};
	HTAB *told =
		hash_create("outbox tenants", 64, &layout, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	ListCell *cell;

	foreach(cell, table_with_partitions(RelationGetRelid(root), AccessExclusiveLock))
	{
		Relation table = table_open(lfirst_oid(cell), NoLock);

		capture_each_row(capture_plan_as(table, root), tell_tenant, told);
		table_close(table, NoLock);
	}
	hash_destroy(told);
}

bool
truncate_topic(Relation table, const Capture *capture)
{
	if (strlen(capture->topic) + strlen(".truncated") > TOPIC_MAX_BYTES)
		return false;
	emit_truncated(capture->topic, NULL);
	if (capture->tenant != 0)
		tell_tenants(table);
	return true;
}

void
truncate_begin(Relation table, MemoryContext command)
{
	Oid id = RelationGetRelid(table);
	const Trigger *trigger = triggers_find_main(table);

	if (trigger == NULL || truncate_is_under_way(id) || table_is_distributed(id))
		return;

	Capture *capture = capture_plan(table, trigger);
	List *tables = list_make1_oid(id);

	if (!trigger->tgisclone && !OidIsValid(triggers_find_topic(capture->topic, tables)) &&
		truncate_topic(table, capture))
		tables = table_with_partitions(id, NoLock);
	else
		capture_delete_all(capture);
	note_truncation(tables, command);
}

void
truncate_end(Relation table)
{
	Oid id = RelationGetRelid(table);
	Truncation *truncation = find_truncation(id);

	if (truncation == NULL)
		return;

	/* A partition that was named before its parent has been noted twice. */
	for (; truncation != NULL; truncation = find_truncation(id))
		truncation->tables = list_delete_oid(truncation->tables, id);

	Capture *capture = capture_plan_as(table, table);

	if (capture != NULL)
		capture_insert_all(capture);
}
