/*
 * expiry.c
 *		Removes events that nobody needs any more.
 *
 * It goes by what is stored, which is never ahead of what relays hold in memory.
 * Rows whose subscriber is gone, as after a TRUNCATE, hold nothing back.
 */
#include "compat.h"

#include "storage/lmgr.h"

#include "store/expiry.h"
#include "store/sql.h"

/* While there is a restored subscriber nothing goes: it is owed all from where it was dumped. */
static Statement find_limit = {
	"SELECT least("
	"  (SELECT 0 FROM outbox.subscriber WHERE origin <> $1 LIMIT 1),"
	"  (SELECT coalesce(max(read_to), 0) + 1 FROM outbox.cursor WHERE origin = $1),"
	"  (SELECT min(first) FROM (SELECT subscriber, min(first) AS first FROM outbox.chunk GROUP BY 1) c"
	"   WHERE EXISTS (SELECT FROM outbox.subscriber WHERE id = c.subscriber)),"
	"  (SELECT min(lower(numbers)) FROM outbox.change WHERE origin = $1 AND kind IN ('add', 'join')))",
	{INT4OID}};

static Statement find_needed = {
	"SELECT range_agg(int8range(sequence, sequence, '[]')) FROM ("
	"  SELECT sequence, subscriber FROM outbox.parked WHERE sequence >= $1 AND sequence < $2"
	"  UNION ALL"
	"  SELECT sequence, subscriber FROM outbox.dead"
	"  WHERE sequence >= $1 AND sequence < $2 AND NOT discarded) n"
	" WHERE EXISTS (SELECT FROM outbox.subscriber WHERE id = n.subscriber)"
	" UNION ALL"
	" SELECT numbers * multirange(int8range($1, $2)) FROM outbox.held"
	" WHERE origin = $3 AND numbers && int8range($1, $2)",
	{INT8OID, INT8OID, INT4OID}};

#define AMONG_NUMBERS \
	" USING unnest($1) span WHERE sequence >= lower(span) AND sequence < upper(span)"
#define COLUMNS "sequence, id, emitted_at, origin, topic, entity, payload, idempotency_key, headers"

static Statement delete_events = {"DELETE FROM outbox.event" AMONG_NUMBERS, {INT8MULTIRANGEOID}};
static Statement delete_discarded = {"DELETE FROM outbox.dead" AMONG_NUMBERS, {INT8MULTIRANGEOID}};

static Statement archive_events = {
	"WITH gone AS (DELETE FROM outbox.event" AMONG_NUMBERS " RETURNING " COLUMNS ")"
	" INSERT INTO outbox.archive (" COLUMNS ") SELECT * FROM gone ON CONFLICT DO NOTHING",
	{INT8MULTIRANGEOID}};

static Statement find_old_backlogs = {
	"WITH backlogs AS ("
	"  SELECT s.id, s.name, now() - (SELECT emitted_at FROM outbox.event WHERE sequence >= first"
	"                                ORDER BY sequence LIMIT 1) AS age"
	"  FROM (SELECT subscriber, min(first) AS first FROM ("
	"          SELECT subscriber, first FROM outbox.chunk UNION ALL"
	"          SELECT subscriber, sequence FROM outbox.lane) f (subscriber, first) GROUP BY 1) b"
	"  JOIN outbox.subscriber s ON s.id = b.subscriber AND s.origin = $1),"
	" warned AS ("
	"  UPDATE outbox.progress SET warned_at = now() FROM backlogs"
	"  WHERE subscriber = id AND age > '15min' AND (warned_at BETWEEN now() - interval '1h' AND now()) IS NOT TRUE"
	"  RETURNING name, (extract(epoch FROM age) / 60)::int8)"
	" SELECT * FROM warned UNION ALL (SELECT NULL, NULL FROM backlogs LIMIT 1)",
	{INT4OID}};

/* Those who ask for old events add to outbox.change, and lock it before they choose them. */
bool
expiry_try_lock(const Catalog *catalog)
{
	return ConditionalLockRelationOid(catalog->change, ShareLock);
}

int64
expiry_limit(int32 origin)
{
	Rows rows = sql_run(&find_limit, Int32GetDatum(origin));

	return cell_int8(row_at(&rows, 0));
}

RangeSet
expiry_needed(int32 origin, int64 from, int64 end)
{
	Rows rows =
		sql_run(&find_needed, Int64GetDatum(from), Int64GetDatum(end), Int32GetDatum(origin));
	RangeSet needed = rangeset_empty();

	for (int i = 0; i < rows.count; i++)
	{
		RangeSet part = cell_set(row_at(&rows, i));

		rangeset_union(&needed, &part);
	}
	return needed;
}

void
expiry_remove(const RangeSet *numbers, bool archive)
{
	Datum expired = rangeset_datum(numbers);

	sql_run(archive ? &archive_events : &delete_events, expired);
	sql_run(&delete_discarded, expired);
}

bool
expiry_warn_of_old_backlogs(int32 origin)
{
	Rows rows = sql_run(&find_old_backlogs, Int32GetDatum(origin));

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
