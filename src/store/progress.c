/*
 * progress.c
 *		Writes the cursor and the journals, a statement for each kind of row.
 *
 * An event that was routed and delivered between two saves cancels out, and
 * leaves only a count behind.
 *
 * Every save updates the cursor, and the progress of each busy subscriber.  While
 * someone holds an old snapshot, an index leads through all their old versions.  So
 * those rows are first tried where they were last written, and only then by key.
 */
#include "compat.h"

#include "scheduler/journal.h"
#include "store/progress.h"
#include "store/sql.h"
#include "store/subscriptions.h"

#define INT8S INT8ARRAYOID
#define INT4S INT4ARRAYOID
#define TEXTS TEXTARRAYOID
#define BOOLS BOOLARRAYOID
#define TIMES TIMESTAMPTZARRAYOID
#define SETS INT8MULTIRANGEARRAYOID

#define INT8_CELL(n) ((NullableDatum){Int64GetDatum((int64) (n)), false})
#define INT4_CELL(n) ((NullableDatum){Int32GetDatum(n), false})
#define BOOL_CELL(b) ((NullableDatum){BoolGetDatum(b), false})
#define SET_CELL(set) ((NullableDatum){rangeset_datum(set), false})
#define STATUS_CELL(n) ((NullableDatum){Int32GetDatum(n), (n) == 0})
#define TIME_CELL(t) ((NullableDatum){Int64GetDatum(t), (t) == 0})
#define TID_CELL(tid) ((NullableDatum){PointerGetDatum(tid), false})
#define add_row(bulk, ...) bulk_add(bulk, (NullableDatum[]){__VA_ARGS__})

static Statement load_cursor = {
	"SELECT read_to, NULL FROM outbox.cursor WHERE origin = $1"
	" UNION ALL SELECT NULL, numbers FROM (SELECT * FROM outbox.held WHERE origin = $1 ORDER BY id) h",
	{INT4OID}};

static Statement save_cursor_in_place = {
	"UPDATE outbox.cursor SET read_to = $2 WHERE ctid = $3 AND origin + 0 = $1 RETURNING ctid",
	{INT4OID, INT8OID, TIDOID}};

static Statement save_cursor = {
	"INSERT INTO outbox.cursor VALUES ($1, $2) ON CONFLICT (origin) DO UPDATE SET read_to = $2"
	" RETURNING ctid",
	{INT4OID, INT8OID}};

static Statement add_held = {"INSERT INTO outbox.held VALUES ($1, lower($2), $2)",
							 {INT4OID, INT8MULTIRANGEOID}};

static Statement remove_held = {
	"WITH emptied AS (DELETE FROM outbox.held WHERE origin = $1 AND numbers <@ $2)"
	" UPDATE outbox.held SET numbers = numbers - $2"
	" WHERE origin = $1 AND numbers && $2 AND NOT numbers <@ $2",
	{INT4OID, INT8MULTIRANGEOID}};

static Statement add_to_chunks = {
	"INSERT INTO outbox.chunk AS c (subscriber, id, numbers) SELECT * FROM unnest($1, $2, $3)"
	" ON CONFLICT (subscriber, id) DO UPDATE SET numbers = c.numbers + excluded.numbers",
	{INT8S, INT8S, SETS}};

static Statement remove_from_chunks = {
	"WITH e AS (SELECT * FROM unnest($1, $2, $3) e (subscriber, id, numbers)),"
	" emptied AS (DELETE FROM outbox.chunk c USING e"
	"             WHERE (c.subscriber, c.id) = (e.subscriber, e.id) AND c.numbers <@ e.numbers)"
	" UPDATE outbox.chunk c SET numbers = c.numbers - e.numbers FROM e"
	" WHERE (c.subscriber, c.id) = (e.subscriber, e.id) AND NOT c.numbers <@ e.numbers",
	{INT8S, INT8S, SETS}};

#define COUNT_PARKED(sign) \
	" UPDATE outbox.progress p SET parked = parked " sign " n" \
	" FROM (SELECT subscriber, count(*) AS n FROM done GROUP BY 1) d WHERE p.subscriber = d.subscriber"

static Statement park = {
	"WITH done AS (INSERT INTO outbox.parked SELECT * FROM unnest($1, $2, $3, $4)"
	"              RETURNING subscriber)" COUNT_PARKED("+"),
	{INT8S, INT8S, INT8S, INT8S}};

static Statement unpark = {
	"WITH done AS (DELETE FROM outbox.parked p USING unnest($1, $2, $3) e (subscriber, lane, place)"
	"              WHERE (p.subscriber, p.lane, p.place) = (e.subscriber, e.lane, e.place)"
	"              RETURNING p.subscriber)" COUNT_PARKED("-"),
	{INT8S, INT8S, INT8S}};

static Statement save_lanes = {
	"INSERT INTO outbox.lane SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)"
	" ON CONFLICT (subscriber, key) DO UPDATE SET first_place = excluded.first_place,"
	"   end_place = excluded.end_place, due_at = excluded.due_at, sequence = excluded.sequence,"
	"   attempts = excluded.attempts, strikes = excluded.strikes, last_status = excluded.last_status,"
	"   last_error = excluded.last_error, last_response = excluded.last_response",
	{INT8S, INT8S, INT8S, INT8S, TIMES, INT8S, INT4S, INT4S, INT4S, TEXTS, TEXTS}};

static Statement delete_lanes = {
	"DELETE FROM outbox.lane l USING unnest($1, $2) e (subscriber, key)"
	" WHERE (l.subscriber, l.key) = (e.subscriber, e.key)",
	{INT8S, INT8S}};

/* A replay can put an event in the backlog twice, and it can die twice. */
static Statement add_dead = {
	"INSERT INTO outbox.dead (sequence, subscriber, attempts, last_status, last_error, last_response)"
	" SELECT DISTINCT ON (1, 2) * FROM unnest($1, $2, $3, $4, $5, $6)"
	" ON CONFLICT (sequence, subscriber) DO UPDATE SET discarded = false,"
	"   attempts = excluded.attempts, last_status = excluded.last_status,"
	"   last_error = excluded.last_error, last_response = excluded.last_response",
	{INT8S, INT8S, INT4S, INT4S, TEXTS, TEXTS}};

static Statement owe_again = {
	"INSERT INTO outbox.change (subscriber, kind, numbers)"
	" SELECT subscriber, 'add', range_agg(int8range(sequence, sequence, '[]'))"
	" FROM unnest($1, $2) e (sequence, subscriber) GROUP BY subscriber",
	{INT8S, INT8S}};

/* clang-format off */
#define SAVE_PROGRESS(condition) { \
	"UPDATE outbox.progress p SET delivered = p.delivered + e.delivered, down = e.down," \
	"   slowed = e.slowed, disabled = e.disabled, held_until = e.held_until, rate_from = e.rate_from," \
	"   last_success_at = coalesce(e.success_at, p.last_success_at), saved_at = e.now," \
	"   last_error = coalesce(e.error, p.last_error)," \
	"   last_error_at = CASE WHEN e.error IS NULL THEN p.last_error_at ELSE e.now END" \
	" FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) WITH ORDINALITY e (subscriber," \
	"   delivered, down, slowed, disabled, held_until, rate_from, success_at, error, now, tid, n)" \
	" WHERE " condition " RETURNING n - 1, p.ctid", \
	{INT8S, INT8S, BOOLS, BOOLS, BOOLS, TIMES, TIMES, TIMES, TEXTS, TIMES, TIDARRAYOID}}

static Statement save_progress_in_place = SAVE_PROGRESS("p.ctid = tid AND p.subscriber + 0 = e.subscriber");
static Statement save_progress = SAVE_PROGRESS("p.subscriber = e.subscriber");
/* clang-format on */

/* In the order in which they run: additions before removals. */
typedef struct Writes
{
	Bulk chunk_additions;
	Bulk chunk_removals;
	Bulk parked;
	Bulk unparked;
	Bulk saved_lanes;
	Bulk deleted_lanes;
	Bulk dead;
} Writes;

int64
progress_load_cursor(int32 origin, RangeSet *held)
{
	Rows rows = sql_run(&load_cursor, Int32GetDatum(origin));
	int64 read_to = 0;

	for (int i = 0; i < rows.count; i++)
	{
		const NullableDatum *row = row_at(&rows, i);

		if (row[1].isnull)
			read_to = cell_int8(&row[0]);
		else
			rangeset_read(held, row[1].value);
	}
	return read_to;
}

static ItemPointerData
cell_tid(const NullableDatum *cell)
{
	return *(ItemPointer) DatumGetPointer(cell->value);
}

static void
write_cursor(Datum origin, Datum read_to)
{
	static ItemPointerData tid;
	Rows rows = sql_run(&save_cursor_in_place, origin, read_to, PointerGetDatum(&tid));

	if (rows.count == 0)
		rows = sql_run(&save_cursor, origin, read_to);
	tid = cell_tid(row_at(&rows, 0));
}

/* What is newly held gets a row of its own, so that a long transaction is written only once. */
void
progress_save_cursor(int32 origin, int64 old_read_to, int64 read_to, const RangeSet *settled)
{
	RangeSet read = rangeset_span(old_read_to + 1, read_to + 1);
	RangeSet held = rangeset_difference(&read, settled);
	RangeSet released = rangeset_difference(settled, &read);

	if (read_to != old_read_to)
		write_cursor(Int32GetDatum(origin), Int64GetDatum(read_to));
	if (!rangeset_is_empty(&released))
		sql_run(&remove_held, Int32GetDatum(origin), rangeset_datum(&released));
	if (!rangeset_is_empty(&held))
		sql_run(&add_held, Int32GetDatum(origin), rangeset_datum(&held));
}

static void
collect_chunks(Writes *writes, NullableDatum subscriber, const List *edits)
{
	ListCell *cell;

	foreach(cell, edits)
	{
		const ChunkEdit *edit = lfirst(cell);
		RangeSet added = rangeset_difference(&edit->added, &edit->removed);
		RangeSet removed = rangeset_difference(&edit->removed, &edit->added);

		if (!rangeset_is_empty(&added))
			add_row(&writes->chunk_additions, subscriber, INT8_CELL(edit->id), SET_CELL(&added));
		if (!rangeset_is_empty(&removed))
			add_row(&writes->chunk_removals, subscriber, INT8_CELL(edit->id), SET_CELL(&removed));
	}
}

static void
collect_parking(Writes *writes, NullableDatum subscriber, const Journal *journal)
{
	ListCell *cell;

	foreach(cell, journal->parked)
	{
		const Place *place = lfirst(cell);

		add_row(&writes->parked, subscriber, INT8_CELL(place->lane), INT8_CELL(place->place),
				INT8_CELL(place->sequence));
	}
	foreach(cell, journal->unparked)
	{
		const Place *place = lfirst(cell);

		add_row(&writes->unparked, subscriber, INT8_CELL(place->lane), INT8_CELL(place->place));
	}
	foreach(cell, journal->lanes)
	{
		StoredLane lane;
		const Failure *failure = &lane.failure;

		if (!journal_describe_lane(lfirst(cell), &lane))
			add_row(&writes->deleted_lanes, subscriber, INT8_CELL(lane.key));
		else
			add_row(&writes->saved_lanes, subscriber, INT8_CELL(lane.key),
					INT8_CELL(lane.first_place), INT8_CELL(lane.end_place), INT8_CELL(lane.due_at),
					INT8_CELL(failure->sequence), INT4_CELL(failure->attempts),
					INT4_CELL(failure->strikes), STATUS_CELL(failure->status),
					string_cell(failure->error), string_cell(failure->response));
	}
}

static void
collect_feed(Writes *writes, const Feed *feed)
{
	NullableDatum subscriber = INT8_CELL(((const Subscription *) feed->owner)->id);
	ListCell *cell;

	collect_chunks(writes, subscriber, feed->journal.chunks);
	collect_parking(writes, subscriber, &feed->journal);
	foreach(cell, feed->journal.dead)
	{
		const Failure *failure = lfirst(cell);

		add_row(&writes->dead, INT8_CELL(failure->sequence), subscriber,
				INT4_CELL(failure->attempts), STATUS_CELL(failure->status),
				string_cell(failure->error), string_cell(failure->response));
	}
}

/* Returns the feeds whose rows the statement did not find. */
static List *
write_progress(Statement *statement, List *feeds, Instant now)
{
	Bulk bulk = {statement};
	ListCell *cell;

	foreach(cell, feeds)
	{
		const Feed *feed = lfirst(cell);
		const Subscription *subscription = feed->owner;

		add_row(&bulk, INT8_CELL(subscription->id), INT8_CELL(feed->journal.delivered),
				BOOL_CELL(pace_is_down(&feed->pace)), BOOL_CELL(pace_is_slowed(&feed->pace)),
				BOOL_CELL(feed->disabled), TIME_CELL(feed->pace.held_until),
				TIME_CELL(feed->pace.rate_from), TIME_CELL(feed->last_success_at),
				string_cell(feed->journal.failed ? feed->last_error : NULL), TIME_CELL(now),
				TID_CELL(&subscription->progress_tid));
	}

	Rows rows = bulk_run(&bulk);
	List *missed = NIL;

	for (int i = 0; i < rows.count; i++)
	{
		cell = list_nth_cell(feeds, (int) cell_int8(&row_at(&rows, i)[0]));
		((Subscription *) ((Feed *) lfirst(cell))->owner)->progress_tid =
			cell_tid(&row_at(&rows, i)[1]);
		lfirst(cell) = NULL;
	}
	foreach(cell, feeds)
		if (lfirst(cell))
			missed = lappend(missed, lfirst(cell));
	return missed;
}

/*
 * Users write outbox.dead too, and an open transaction may have the very row that
 * we need.  That must not stop every save, so if the last one failed there, the
 * events go back into the backlog instead, to die again later.
 */
void
progress_save_journals(Instant now)
{
	static bool stuck_on_dead;
	Writes writes = {{&add_to_chunks},
					 {&remove_from_chunks},
					 {&park},
					 {&unpark},
					 {&save_lanes},
					 {&delete_lanes},
					 {stuck_on_dead ? &owe_again : &add_dead}};
	List *progressed = NIL;
	dlist_iter iterator;

	dlist_foreach(iterator, &scheduler.changed)
	{
		Feed *feed = dlist_container(Feed, journal.node, iterator.cur);

		collect_feed(&writes, feed);
		if (feed->journal.progress_changed)
			progressed = lappend(progressed, feed);
	}

	bulk_run(&writes.chunk_additions);
	bulk_run(&writes.chunk_removals);
	bulk_run(&writes.parked);
	bulk_run(&writes.unparked);
	bulk_run(&writes.saved_lanes);
	bulk_run(&writes.deleted_lanes);
	stuck_on_dead = true;
	bulk_run(&writes.dead);
	stuck_on_dead = false;
	write_progress(&save_progress, write_progress(&save_progress_in_place, progressed, now), now);
}
