/*
 * backlog.c
 *		Answers the scheduler's questions (scheduler/backlog.h) from the tables.
 *		A feed's owner is its Subscription.
 */
#include "compat.h"

#include "scheduler/backlog.h"
#include "store/sql.h"
#include "store/subscriptions.h"
#include "store/transaction.h"

#define LANE_COLUMNS \
	"SELECT key, first_place, end_place, due_at, sequence, attempts, strikes, last_status," \
	"       last_error, last_response FROM outbox.lane"

static Statement next_chunk = {
	"SELECT id, numbers FROM outbox.chunk WHERE subscriber = $1 AND id > $2 AND id < $3"
	" ORDER BY id LIMIT 1",
	{INT8OID, INT8OID, INT8OID}};

static Statement find_lanes = {
	"SELECT l.* FROM unnest($2) wanted, LATERAL (" LANE_COLUMNS
	" WHERE subscriber = $1 AND key = wanted ORDER BY saved_at DESC LIMIT 1) l",
	{INT8OID, INT8ARRAYOID}};

static Statement lanes_by_due = {
	LANE_COLUMNS
	" WHERE subscriber = $1 AND (due_at, key) > ($2, $3) ORDER BY due_at, key LIMIT $4",
	{INT8OID, TIMESTAMPTZOID, INT8OID, INT8OID},
};

static Statement read_parked = {
	"SELECT r.lane, p.place, p.sequence FROM unnest($2, $3, $4) r (lane, first_place, end_place),"
	" LATERAL (SELECT place, sequence FROM outbox.parked WHERE subscriber = $1 AND lane = r.lane"
	"          AND place >= r.first_place AND place < r.end_place ORDER BY place LIMIT $5) p",
	{INT8OID, INT8ARRAYOID, INT8ARRAYOID, INT8ARRAYOID, INT8OID}};

static Datum
begin_for(void *owner)
{
	transaction_need();
	return Int64GetDatum(((Subscription *) owner)->id);
}

int64
backlog_next_chunk(void *owner, int64 after, int64 before, RangeSet *numbers)
{
	Rows rows = sql_run(&next_chunk, begin_for(owner), Int64GetDatum(after), Int64GetDatum(before));

	if (rows.count == 0)
		return 0;
	rangeset_read(numbers, row_at(&rows, 0)[1].value);

	/* The chunk may be newer than our snapshot, and its events with it. */
	transaction_end();
	return cell_int8(row_at(&rows, 0));
}

int
backlog_read_events(void *owner, const RangeSet *numbers, int max, Entry *entries,
					int64 *stopped_at)
{
	EventScan *scan = transaction_scan();
	const EventRow *row;
	int count = 0;

	scan_seek(scan, numbers);
	for (int seen = 0; seen < max && (row = scan_next(scan)); seen++)
		if (interest_matches(&((Subscription *) owner)->options.interest, &row->envelope))
			entries[count++] = (Entry){row->ref, event_lane(row)};
	*stopped_at = scan->position;
	return count;
}

static List *
read_lanes(Rows rows)
{
	List *lanes = NIL;

	for (int i = 0; i < rows.count; i++)
	{
		const NullableDatum *row = row_at(&rows, i);
		StoredLane *lane = palloc(sizeof(StoredLane));

		*lane = (StoredLane){
			.key = (uint64) cell_int8(&row[0]),
			.is_stored = true,
			.first_place = cell_int8(&row[1]),
			.end_place = cell_int8(&row[2]),
			.due_at = cell_int8(&row[3]),
			.failure = {.sequence = cell_int8(&row[4]),
						.attempts = cell_int4(&row[5]),
						.strikes = cell_int4(&row[6]),
						.status = cell_int4(&row[7]),
						.error = cell_string(&row[8]),
						.response = cell_string(&row[9])},
		};
		lanes = lappend(lanes, lane);
	}
	return lanes;
}

List *
backlog_find_lanes(void *owner, const uint64 *keys, int nkeys)
{
	Datum subscriber = begin_for(owner);

	return read_lanes(sql_run(&find_lanes, subscriber, int8_array((const int64 *) keys, nkeys)));
}

List *
backlog_lanes_by_due(void *owner, Instant due_at, uint64 key, int max)
{
	return read_lanes(sql_run(&lanes_by_due, begin_for(owner), Int64GetDatum(due_at),
							  Int64GetDatum((int64) key), Int64GetDatum(max)));
}

List *
backlog_read_parked(void *owner, const PlaceRange *ranges, int nranges, int max)
{
	Datum subscriber = begin_for(owner);
	int64 *lanes = palloc(nranges * sizeof(int64));
	int64 *firsts = palloc(nranges * sizeof(int64));
	int64 *ends = palloc(nranges * sizeof(int64));
	List *places = NIL;

	for (int i = 0; i < nranges; i++)
	{
		lanes[i] = (int64) ranges[i].lane;
		firsts[i] = ranges[i].first_place;
		ends[i] = ranges[i].end_place;
	}

	Rows rows = sql_run(&read_parked, subscriber, int8_array(lanes, nranges),
						int8_array(firsts, nranges), int8_array(ends, nranges), Int64GetDatum(max));

	for (int i = 0; i < rows.count; i++)
	{
		const NullableDatum *row = row_at(&rows, i);
		Place *place = palloc(sizeof(Place));

		*place = (Place){(uint64) cell_int8(&row[0]), cell_int8(&row[1]), cell_int8(&row[2])};
		places = lappend(places, place);
	}
	return places;
}
