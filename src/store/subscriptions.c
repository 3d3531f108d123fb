/*
 * subscriptions.c
 *		Turns rows of outbox.subscriber into what the relay works with.
 *
 * A trigger has checked the options, but a superuser can disable triggers, so
 * whatever could crash us is checked or clamped here again.
 */
#include "compat.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "emit/topic.h"
#include "store/sql.h"
#include "store/subscriptions.h"

#define SUBSCRIPTION_COLUMNS \
	"SELECT s.id, name, origin, topics, filter, scope, paused, batch_size, max_in_flight," \
	"       max_attempts, rate_limit, retry_schedule, timeout" \
	" FROM outbox.subscriber s JOIN outbox.progress p ON p.subscriber = s.id"

static Statement all_subscriptions = {SUBSCRIPTION_COLUMNS};
static Statement some_subscriptions = {SUBSCRIPTION_COLUMNS " WHERE s.id = ANY ($1)",
									   {INT8ARRAYOID}};

/* If the clock has stepped back since, holds are shortened by as much. */
static Statement feed_states = {
	"SELECT (SELECT max(c.id) FROM outbox.chunk c WHERE c.subscriber = wanted),"
	"       (SELECT count(*) FROM outbox.lane l WHERE l.subscriber = wanted),"
	"       down, disabled, held_until - greatest(saved_at - $2, '0'), rate_from,"
	"       last_success_at > coalesce(last_error_at, '-infinity')"
	" FROM unnest($1) WITH ORDINALITY w (wanted, position)"
	" LEFT JOIN outbox.progress ON subscriber = wanted ORDER BY position",
	{INT8ARRAYOID, TIMESTAMPTZOID}};

static Statement hasten_lanes = {
	"UPDATE outbox.lane SET due_at = $2 WHERE subscriber = $1 AND due_at > $3",
	{INT8OID, TIMESTAMPTZOID, TIMESTAMPTZOID}};

/* The elements that are not null. */
static Datum *
array_elements(Datum array, int *count)
{
	ArrayType *copy = DatumGetArrayTypePCopy(array);
	Datum *elements = palloc(ArrayGetNItems(ARR_NDIM(copy), ARR_DIMS(copy)) * sizeof(Datum));
	ArrayIterator iterator = array_create_iterator(copy, 0, NULL);
	Datum element;
	bool isnull;

	*count = 0;
	while (array_iterate(iterator, &element, &isnull))
		if (!isnull)
			elements[(*count)++] = element;
	array_free_iterator(iterator);
	return elements;
}

static void
read_schedule(Policy *policy, Datum schedule)
{
	static const int64 fallback = SECONDS(1);
	int count;
	Datum *intervals = array_elements(schedule, &count);
	int64 *steps = palloc(count * sizeof(int64));

	for (int i = 0; i < count; i++)
		steps[i] = Max(interval_microseconds(DatumGetIntervalP(intervals[i])), MILLISECONDS(1));
	policy->nsteps = Max(count, 1);
	policy->steps = count > 0 ? steps : &fallback;
}

static void
read_subscription(Subscription *subscription, const NullableDatum *row)
{
	Datum *topics = array_elements(row[3].value, &subscription->ntopics);

	subscription->id = cell_int8(&row[0]);
	subscription->name = cell_string(&row[1]);
	subscription->origin = cell_int4(&row[2]);
	subscription->topics = palloc(subscription->ntopics * sizeof(text *));
	for (int i = 0; i < subscription->ntopics; i++)
		subscription->topics[i] = DatumGetTextPP(topics[i]);
	subscription->filter = row[4].isnull ? NULL : DatumGetJsonPathPCopy(row[4].value);
	subscription->scope = cell_set(&row[5]);
	subscription->policy = (Policy){
		.paused = cell_bool(&row[6]),
		.batch_size = Min(Max(cell_int4(&row[7]), 1), PG_UINT16_MAX),
		.max_in_flight = Min(Max(cell_int4(&row[8]), 1), PG_UINT16_MAX),
		.max_attempts = cell_int4(&row[9]),
		.rate_limit = row[10].isnull ? 0 : DatumGetFloat8(row[10].value),
		.timeout = interval_microseconds(DatumGetIntervalP(row[12].value)),
	};
	read_schedule(&subscription->policy, row[11].value);
}

List *
subscriptions_load(const int64 *ids, int nids)
{
	Rows rows =
		ids ? sql_run(&some_subscriptions, int8_array(ids, nids)) : sql_run(&all_subscriptions, 0);
	List *subscriptions = NIL;

	for (int i = 0; i < rows.count; i++)
	{
		Subscription *subscription = palloc0(sizeof(Subscription));

		subscription->context =
			AllocSetContextCreate(CurrentMemoryContext, "outbox subscription", 0, 1024, 8192);

		MemoryContext caller = MemoryContextSwitchTo(subscription->context);

		read_subscription(subscription, row_at(&rows, i));
		MemoryContextSwitchTo(caller);
		subscriptions = lappend(subscriptions, subscription);
	}
	return subscriptions;
}

/* A retry is further off than the schedule allows if that has changed, or the clock has. */
static void
hasten_retries(const Subscription *subscription, Instant now)
{
	int64 longest = SECONDS(1);

	for (int i = 0; i < subscription->policy.nsteps; i++)
		longest = Max(longest, subscription->policy.steps[i]);
	sql_run(&hasten_lanes, Int64GetDatum(subscription->id), Int64GetDatum(now),
			Int64GetDatum(now + longest + longest / 4));
}

FeedState *
subscriptions_load_states(const List *subscriptions, Instant now)
{
	int count = list_length(subscriptions);
	FeedState *states = palloc(count * sizeof(FeedState));
	int64 *ids = palloc(count * sizeof(int64));

	for (int i = 0; i < count; i++)
		ids[i] = ((const Subscription *) list_nth(subscriptions, i))->id;

	Rows rows = sql_run(&feed_states, int8_array(ids, count), Int64GetDatum(now));

	for (int i = 0; i < count; i++)
	{
		const NullableDatum *row = row_at(&rows, i);

		states[i] = (FeedState){
			.last_chunk = cell_int8(&row[0]),
			.nlanes = cell_int8(&row[1]),
			.down = cell_bool(&row[2]),
			.disabled = cell_bool(&row[3]),
			.held_until = cell_int8(&row[4]),
			.rate_from = Min(cell_int8(&row[5]), now),
			.answering = cell_bool(&row[6]),
		};
		if (states[i].nlanes > 0)
			hasten_retries(list_nth(subscriptions, i), now);
	}
	return states;
}

bool
subscription_has_topic(const Subscription *subscription, const char *topic, int length)
{
	for (int i = 0; i < subscription->ntopics; i++)
	{
		const text *pattern = subscription->topics[i];

		if (topic_matches(VARDATA_ANY(pattern), VARSIZE_ANY_EXHDR(pattern), topic, length))
			return true;
	}
	return false;
}
