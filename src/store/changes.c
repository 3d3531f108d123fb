/*
 * changes.c
 *		Reads outbox.change, and applies each change to the relay's tables.
 */
#include "compat.h"

#include "access/heapam.h"
#include "access/subtrans.h"
#include "access/table.h"
#include "access/tableam.h"
#include "utils/snapmgr.h"

#include "shared.h"
#include "store/changes.h"
#include "store/selections.h"
#include "store/sql.h"

#define SET INT8MULTIRANGEOID

/* Those for a restored subscriber wait for outbox_activate. */
static Statement load_changes = {
	"SELECT id, subscriber, kind, numbers FROM outbox.change c WHERE origin = $1 AND NOT $2 @> id"
	"  AND NOT EXISTS (SELECT FROM outbox.subscriber s WHERE s.id = c.subscriber AND s.origin <> $1)"
	" ORDER BY id LIMIT " CppAsString2(CHANGES_AT_ONCE),
	{INT4OID, SET}};

static Statement delete_changes = {"DELETE FROM outbox.change WHERE origin = $1 AND id = ANY ($2)",
								   {INT4OID, INT8ARRAYOID}};

/* What is still unread will come by way of the reader, in order behind open transactions. */
static Statement add_chunk = {
	"INSERT INTO outbox.chunk (subscriber, id, exact, numbers)"
	" SELECT $2, $4, $5, owed FROM outbox.progress,"
	"   LATERAL (SELECT CASE WHEN $5 THEN $3 ELSE $3 * scope END - outbox.unread($1) OFFSET 0) o (owed)"
	" WHERE subscriber = $2 AND NOT isempty(owed) RETURNING numbers",
	{INT4OID, INT8OID, SET, INT8OID, BOOLOID}};

static Statement widen_scope = {"UPDATE outbox.progress SET scope = scope + $3 * outbox.unread($1)"
								" WHERE subscriber = $2 AND NOT $3 * outbox.unread($1) <@ scope",
								{INT4OID, INT8OID, SET}};

static Statement narrow_scope = {"UPDATE outbox.progress SET scope = scope - $3 * outbox.unread($1)"
								 " WHERE subscriber = $2 AND $3 && outbox.unread($1)",
								 {INT4OID, INT8OID, SET}};

/* clang-format off */
#define SEQUENCE_IN_SPAN \
	"sequence >= lower(span) AND sequence < coalesce(upper(span), 9223372036854775807)"

/* In these two, $1 and $2 are the lowest and highest id of the subscribers concerned. */
static Statement drop_from_chunks = {
	"WITH emptied AS ("
	"  DELETE FROM outbox.chunk WHERE subscriber BETWEEN $1 AND $2"
	"    AND CASE WHEN $3 && int8range(first, last + 1) THEN numbers <@ $3 END)"
	" UPDATE outbox.chunk SET numbers = numbers - $3 WHERE subscriber BETWEEN $1 AND $2"
	"   AND CASE WHEN $3 && int8range(first, last + 1) THEN numbers && $3 AND NOT numbers <@ $3 END",
	{INT8OID, INT8OID, SET}};

/* A lane that loses its head is looked at again at once, if only to be found empty. */
static Statement drop_parked = {
	"WITH gone AS ("
	"  DELETE FROM outbox.parked USING unnest($3) span"
	"  WHERE subscriber + 0 BETWEEN $1 AND $2 AND " SEQUENCE_IN_SPAN " RETURNING parked.*),"
	" beheaded AS ("
	"  UPDATE outbox.lane l SET attempts = 0, strikes = 0, due_at = $4 FROM gone g"
	"  WHERE (l.subscriber, l.key, l.sequence) = (g.subscriber, g.lane, g.sequence))"
	" UPDATE outbox.progress p SET parked = parked - n"
	" FROM (SELECT subscriber, count(*) AS n FROM gone GROUP BY 1) g WHERE p.subscriber = g.subscriber",
	{INT8OID, INT8OID, SET, TIMESTAMPTZOID}};

/* Nothing needs the rows that this passes over, and waiting for a user would stop the relay. */
#define DELETE_DEAD(rows) \
	"DELETE FROM outbox.dead WHERE ctid = ANY (ARRAY(SELECT d.ctid FROM " rows \
	" FOR UPDATE OF d SKIP LOCKED))"

static Statement drop_dead = {
	DELETE_DEAD("unnest($1) span JOIN outbox.dead d ON " SEQUENCE_IN_SPAN),
	{SET}};

static Statement retry_lanes = {
	"UPDATE outbox.lane SET due_at = $3 WHERE subscriber = $1 AND due_at > $3 AND $2 @> sequence",
	{INT8OID, SET, TIMESTAMPTZOID}};

static Statement find_subscriber = {"SELECT FROM outbox.subscriber WHERE id = $1", {INT8OID}};

static Statement remove_subscriber = {
	"WITH a AS (DELETE FROM outbox.chunk WHERE subscriber = $1),"
	"     b AS (DELETE FROM outbox.lane WHERE subscriber = $1),"
	"     c AS (DELETE FROM outbox.parked WHERE subscriber = $1),"
	"     d AS (DELETE FROM outbox.selection WHERE subscriber = $1),"
	"     e AS (" DELETE_DEAD("outbox.dead d WHERE subscriber = $1") ")"
	" DELETE FROM outbox.progress WHERE subscriber = $1",
	{INT8OID}};
/* clang-format on */

ChangeKind
change_kind(const char *name)
{
	static const char *const names[] = {
		[CHANGE_RELOAD] = "reload", [CHANGE_RESUME] = "resume", [CHANGE_RETRY] = "retry",
		[CHANGE_JOIN] = "join",		[CHANGE_ADD] = "add",		[CHANGE_DROP] = "drop",
	};

	for (size_t i = 0; i < lengthof(names); i++)
		if (strcmp(name, names[i]) == 0)
			return (ChangeKind) i;
	return CHANGE_RELOAD;
}

/* Statement trigger on outbox.change.  It runs once the rows are in, which the relay relies on. */
PG_FUNCTION_INFO_V1(outbox_announce_change);
Datum
outbox_announce_change(PG_FUNCTION_ARGS)
{
	shared_announce_at_end(true);
	pg_atomic_fetch_add_u32(&shared_my_database()->changes, 1);
	return PointerGetDatum(NULL);
}

List *
changes_open_xids(const Catalog *catalog)
{
	Relation table = table_open(catalog->change, AccessShareLock);
	SnapshotData dirty;
	List *xids = NIL;

	InitDirtySnapshot(dirty);

	TableScanDesc scan = table_beginscan_strat(table, &dirty, 0, NULL, false, false);

	while (heap_getnext(scan, ForwardScanDirection))
		if (TransactionIdIsValid(dirty.xmin))
			xids = list_append_unique_int(xids, (int) SubTransGetTopmostTransaction(dirty.xmin));
	table_endscan(scan);
	table_close(table, NoLock);
	return xids;
}

List *
changes_load(int32 origin, const RangeSet *except)
{
	Rows rows = sql_run(&load_changes, Int32GetDatum(origin), rangeset_datum(except));
	List *changes = NIL;

	for (int i = 0; i < rows.count; i++)
	{
		const NullableDatum *row = row_at(&rows, i);
		Change *change = palloc(sizeof(Change));

		*change = (Change){.id = cell_int8(&row[0]),
						   .for_all = row[1].isnull,
						   .subscriber = cell_int8(&row[1]),
						   .kind = change_kind(cell_string(&row[2])),
						   .numbers = cell_set(&row[3])};
		changes = lappend(changes, change);
	}
	return changes;
}

void
changes_store_owed(int32 origin, const Change *change, int64 chunk)
{
	Datum subscriber = Int64GetDatum(change->subscriber);
	Datum numbers = rangeset_datum(&change->numbers);
	bool exact = change->kind == CHANGE_ADD;
	Rows added = sql_run(&add_chunk, Int32GetDatum(origin), subscriber, numbers,
						 Int64GetDatum(chunk), BoolGetDatum(exact));

	if (exact)
		sql_run(&widen_scope, Int32GetDatum(origin), subscriber, numbers);
	if (exact || added.count > 0)
		selections_note_owed(change->subscriber, exact ? numbers : row_at(&added, 0)->value);
}

/* For all, it is an erasure.  For one subscriber it is a skip, and the dead letter stays. */
void
changes_store_drop(int32 origin, const Change *change, Instant now)
{
	Datum lowest = Int64GetDatum(change->for_all ? PG_INT64_MIN : change->subscriber);
	Datum highest = Int64GetDatum(change->for_all ? PG_INT64_MAX : change->subscriber);
	Datum numbers = rangeset_datum(&change->numbers);

	sql_run(&drop_from_chunks, lowest, highest, numbers);
	sql_run(&drop_parked, lowest, highest, numbers, Int64GetDatum(now));
	if (change->for_all)
		sql_run(&drop_dead, numbers);
	else
		sql_run(&narrow_scope, Int32GetDatum(origin), lowest, numbers);
}

void
changes_store_retry(const Change *change, Instant now)
{
	sql_run(&retry_lanes, Int64GetDatum(change->subscriber), rangeset_datum(&change->numbers),
			Int64GetDatum(now));
}

void
changes_store_removal(int64 subscriber)
{
	if (sql_run(&find_subscriber, Int64GetDatum(subscriber)).count == 0)
		sql_run(&remove_subscriber, Int64GetDatum(subscriber));
}

void
changes_delete(int32 origin, const List *changes)
{
	int64 ids[CHANGES_AT_ONCE] = {0};

	for (int i = 0; i < list_length(changes); i++)
		ids[i] = ((const Change *) list_nth(changes, i))->id;
	sql_run(&delete_changes, Int32GetDatum(origin), int8_array(ids, list_length(changes)));
}
