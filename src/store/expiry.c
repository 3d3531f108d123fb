/*
 * expiry.c
 *		Removes events that nobody needs any more.
 *
 * Rows whose subscriber is gone, as after a TRUNCATE, hold nothing back.
 */
#include "compat.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"

#include "store/expiry.h"
#include "store/sql.h"
#include "store/transaction.h"

static Statement find_restored = {
	"SELECT WHERE EXISTS (SELECT FROM outbox.subscriber WHERE origin < $1)"
	"          OR EXISTS (SELECT FROM outbox.subscriber WHERE origin > $1)",
	{INT4OID}};

#define IS_SUBSCRIBED "EXISTS (SELECT FROM outbox.subscriber s WHERE s.id = subscriber OFFSET 0)"

/* A crowd of subscribers that are down has the same sets many times over. */
static Statement find_needed = {
	"SELECT DISTINCT numbers FROM outbox.chunk"
	" WHERE block = outbox.block($1) AND first < $2 AND last >= $1 AND " IS_SUBSCRIBED " UNION ALL"
	" SELECT range_agg(int8range(sequence, sequence, '[]')) FROM ("
	"   SELECT sequence, subscriber FROM outbox.parked WHERE sequence >= $1 AND sequence < $2"
	"   UNION ALL"
	"   SELECT sequence, subscriber FROM outbox.dead WHERE sequence >= $1 AND sequence < $2 AND NOT discarded) n"
	" WHERE " IS_SUBSCRIBED,
	{INT8OID, INT8OID}};

#define AMONG_NUMBERS \
	" USING unnest($1) span WHERE sequence >= lower(span) AND sequence < upper(span)"
#define COLUMNS \
	"sequence, id, emitted_at, origin, topic, entity, payload, idempotency_key, headers, tenant, addressee"

static Statement delete_events = {"DELETE FROM outbox.event" AMONG_NUMBERS, {INT8MULTIRANGEOID}};
static Statement delete_discarded = {"DELETE FROM outbox.dead" AMONG_NUMBERS, {INT8MULTIRANGEOID}};

static Statement archive_events = {
	"WITH gone AS (DELETE FROM outbox.event" AMONG_NUMBERS " RETURNING " COLUMNS ")"
	" INSERT INTO outbox.archive (" COLUMNS ") SELECT * FROM gone ON CONFLICT DO NOTHING",
	{INT8MULTIRANGEOID}};

#define NO_EVENT_BETWEEN(lowest, highest) \
	"NOT EXISTS (SELECT FROM outbox.event WHERE sequence >= " lowest " AND sequence <= " highest \
	" OFFSET 0)"

/* clang-format off */
static Statement forget_records = {
	"WITH acknowledgements AS ("
	"  DELETE FROM outbox.acknowledgement WHERE first >= $1 AND first < $2 AND " NO_EVENT_BETWEEN("first", "last") ")"
	" DELETE FROM outbox.former_options WHERE until < $2 AND until < coalesce((SELECT min(sequence) FROM outbox.event"
	"                                             WHERE EXISTS (SELECT FROM outbox.former_options)), $2)",
	{INT8OID, INT8OID}};
/* clang-format on */

/*
 * It goes from each subscriber in an index to the next, without reading each chunk.  Of its lanes,
 * those that are due last have failed the longest, and reading all would hold the relay up.
 */
static Statement find_old_backlogs = {
	"WITH RECURSIVE firsts (subscriber, first) AS ("
	"  (SELECT subscriber, first FROM outbox.chunk ORDER BY subscriber, id LIMIT 1) UNION ALL"
	"  SELECT c.* FROM firsts f, LATERAL (SELECT subscriber, first FROM outbox.chunk"
	"                                     WHERE subscriber > f.subscriber ORDER BY subscriber, id LIMIT 1) c),"
	" with_lanes (id) AS ("
	"  (SELECT subscriber FROM outbox.lane ORDER BY 1 DESC, due_at DESC LIMIT 1) UNION ALL"
	"  SELECT l.* FROM with_lanes, LATERAL (SELECT subscriber FROM outbox.lane"
	"                                       WHERE subscriber < id ORDER BY 1 DESC, due_at DESC LIMIT 1) l),"
	" backlogs AS ("
	"  SELECT s.id, s.name, now() - (SELECT emitted_at FROM outbox.event WHERE sequence >= first"
	"                                ORDER BY sequence LIMIT 1) AS age"
	"  FROM (SELECT subscriber, min(first) AS first FROM ("
	"          TABLE firsts UNION ALL SELECT id, l.* FROM with_lanes, LATERAL ("
	"            SELECT sequence FROM outbox.lane WHERE subscriber = id ORDER BY due_at DESC LIMIT 100) l) f"
	"        GROUP BY 1) b"
	"  JOIN outbox.subscriber s ON s.id = b.subscriber AND s.origin + 0 = $1),"
	" warned AS ("
	"  UPDATE outbox.progress SET warned_at = now() FROM backlogs"
	"  WHERE subscriber = id AND age > '15min' AND (warned_at BETWEEN now() - interval '1h' AND now()) IS NOT TRUE"
	"  RETURNING name, (extract(epoch FROM age) / 60)::int8)"
	" SELECT * FROM warned UNION ALL (SELECT NULL, NULL FROM backlogs LIMIT 1)",
	{INT4OID}};

/*
 * A call that asks for old events chooses them, and then adds a change that claims them.  This lock
 * covers the moment in between.  It is not held until commit, so an open transaction stops nothing.
 */
static LOCKTAG
choosing_lock(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, catalog_get()->change, 1);
	return tag;
}

bool
expiry_try_lock(void)
{
	transaction_need();
	LOCKTAG tag = choosing_lock();

	return LockAcquire(&tag, ShareLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

/* outbox.hold_off_expiry(hold boolean) */
PG_FUNCTION_INFO_V1(outbox_hold_off_expiry);
Datum
outbox_hold_off_expiry(PG_FUNCTION_ARGS)
{
	LOCKTAG tag = choosing_lock();

	if (PG_GETARG_BOOL(0))
		LockAcquire(&tag, RowExclusiveLock, false, false);
	else
		LockRelease(&tag, RowExclusiveLock, false);
	PG_RETURN_VOID();
}

bool
expiry_is_suspended(void)
{
	return sql_run(&find_restored, Int32GetDatum(transaction_need()->origin)).count > 0;
}

void
expiry_spare_needed(RangeSet *numbers)
{
	Rows rows = sql_run(&find_needed, Int64GetDatum(numbers->spans[0].lo),
						Int64GetDatum(numbers->spans[numbers->nspans - 1].hi));
	RangeSet needed = rows_union(rows);

	rangeset_subtract(numbers, &needed);
}

void
expiry_remove(const RangeSet *numbers, bool archive)
{
	Datum expired = rangeset_datum(numbers);

	sql_run(archive ? &archive_events : &delete_events, expired);
	sql_run(&delete_discarded, expired);
}

void
expiry_forget(int64 from, int64 end)
{
	sql_run(&forget_records, Int64GetDatum(block_start(from)), Int64GetDatum(end));
}

bool
expiry_warn_of_old_backlogs(void)
{
	Rows rows = sql_run(&find_old_backlogs, Int32GetDatum(transaction_need()->origin));

	for (int i = 0; i < rows.count; i++)
	{
		const NullableDatum *row = row_at(&rows, i);

		if (!row[0].isnull)
			ereport(LOG,
					errmsg("outbox subscriber \"%s\" has a backlog that is %lld minutes old",
						   cell_string(&row[0]), (long long) cell_int8(&row[1])),
					errdetail("Its events are kept until they are delivered."),
					errhint("See outbox.status and outbox.failures."));
	}
	return rows.count > 0;
}
