/*
 * subscriptions.c
 *		Turns rows of outbox.subscriber into what the relay works with.
 *
 * A trigger has checked the options, but a superuser can disable triggers, so
 * whatever could crash us is checked or clamped here again.
 */
#include "compat.h"

#include "utils/timestamp.h"

#include "store/sql.h"
#include "store/subscriptions.h"
#include "store/transaction.h"

/* Not "s.*": the certificates of 100,000 subscribers would have to be read too. */
#define SUBSCRIPTION_COLUMNS \
	"SELECT id, name, origin, tenant, topics, filter, paused, batch_size, max_in_flight, max_attempts," \
	"       rate_limit, retry_schedule, timeout, disable_after, max_age, log_successes, scope, unrouted, p.ctid" \
	" FROM outbox.subscriber s JOIN outbox.progress p ON p.subscriber = s.id"

static Statement some_subscriptions = {SUBSCRIPTION_COLUMNS " WHERE s.id = ANY ($1)",
									   {INT8ARRAYOID}};

static Statement some_wishes = {
	"SELECT id, topics, filter FROM outbox.subscriber WHERE id = ANY ($1)", {INT8ARRAYOID}};

/* One that has yet to join is loaded when it does, and until then the change claims its events. */
#define HAS_JOINED(id) \
	"NOT EXISTS (SELECT FROM outbox.change c WHERE c.subscriber = " id \
	" AND kind = 'join' OFFSET 0)"

/* clang-format off */
static Statement of_tenants = {
	"SELECT id, origin, tenant, topics FROM outbox.subscriber s"
	" WHERE tenant = ANY ($1) AND origin + 0 = $2 AND " HAS_JOINED("s.id"),
	{TEXTARRAYOID, INT4OID}};

static Statement always_needed = {
	"SELECT id FROM outbox.subscriber WHERE tenant = '*' UNION ALL"
	" SELECT subscriber FROM outbox.progress p WHERE unrouted IS NOT NULL AND " HAS_JOINED("p.subscriber")};
/* clang-format on */

/* These go from each subscriber in the index to the next, without reading all its rows. */
#define SUBSCRIBERS_IN(table) \
	table "s (id) AS ((SELECT subscriber FROM outbox." table " ORDER BY 1 LIMIT 1) UNION ALL" \
		  " SELECT n.* FROM " table "s, LATERAL (SELECT subscriber FROM outbox." table \
		  "                                     WHERE subscriber > " table \
		  "s.id ORDER BY 1 LIMIT 1) n)"

/* clang-format off */
static Statement with_backlogs = {
	"WITH RECURSIVE " SUBSCRIBERS_IN("chunk") ", " SUBSCRIBERS_IN("lane")
	" SELECT id FROM (TABLE chunks UNION TABLE lanes) b"
	" WHERE EXISTS (SELECT FROM outbox.subscriber s JOIN outbox.progress p ON p.subscriber = s.id"
	"               WHERE s.id = b.id AND tenant <> '*' AND NOT paused AND NOT disabled OFFSET 0)"};
/* clang-format on */

static Statement any_with_tenant = {
	"SELECT WHERE EXISTS (SELECT FROM outbox.subscriber WHERE tenant < '*')"
	"          OR EXISTS (SELECT FROM outbox.subscriber WHERE tenant > '*')"};

/* If the clock has stepped back since the last save, a Retry-After is shortened by as much. */
static Statement feed_states = {
	"SELECT (SELECT max(c.id) FROM outbox.chunk c WHERE c.subscriber = wanted) AS last_chunk,"
	"       (SELECT count(*) FROM outbox.lane l WHERE l.subscriber = wanted) AS lanes,"
	"       EXISTS (SELECT FROM outbox.dead d WHERE d.subscriber = wanted OFFSET 0) AS has_dead,"
	"       retry_after_until - greatest(saved_at - $2, '0') AS retry_after_until,"
	"       last_success_at > coalesce(last_error_at, '-infinity') AS answering,"
	"       down, slow, disabled, rate_from, latency, width, gap, failing_since, resumed_at,"
	"       reported_failing, reported_at, position"
	" FROM unnest($1) WITH ORDINALITY w (wanted, position)"
	" LEFT JOIN outbox.progress ON subscriber = wanted",
	{INT8ARRAYOID, TIMESTAMPTZOID}};

static Statement hasten_lanes = {
	"UPDATE outbox.lane SET due_at = $2 WHERE subscriber = $1 AND due_at > $3",
	{INT8OID, TIMESTAMPTZOID, TIMESTAMPTZOID}};

#define COLUMN(name) cell_named(rows, index, #name)

static void
read_schedule(Policy *policy, Datum schedule)
{
	ArrayType *array = DatumGetArrayTypeP(schedule);
	ArrayIterator iterator = array_create_iterator(array, 0, NULL);
	int64 *steps = palloc((ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) + 1) * sizeof(int64));
	Datum step;
	bool isnull;

	steps[0] = SECONDS(1);
	while (array_iterate(iterator, &step, &isnull))
		if (!isnull)
			steps[policy->nsteps++] =
				Max(interval_microseconds(DatumGetIntervalP(step)), MILLISECONDS(1));
	array_free_iterator(iterator);
	policy->nsteps = Max(policy->nsteps, 1);
	policy->steps = steps;
}

static Interest
read_interest(const Rows *rows, int index)
{
	return (Interest){.subscriber = cell_int8(COLUMN(id)),
					  .origin = cell_int4(COLUMN(origin)),
					  .tenant = interest_tenant(DatumGetTextPP(COLUMN(tenant)->value)),
					  .topics = DatumGetArrayTypeP(COLUMN(topics)->value)};
}

static JsonPath *
read_filter(const Rows *rows, int index)
{
	return COLUMN(filter)->isnull ? NULL : DatumGetJsonPathP(COLUMN(filter)->value);
}

static Options
read_options(const Rows *rows, int index)
{
	Options options = {.name = cell_string(COLUMN(name)),
					   .interest = read_interest(rows, index),
					   .filter = read_filter(rows, index),
					   .policy =
						   {
							   .paused = cell_bool(COLUMN(paused)),
							   .batch_size = cell_int4(COLUMN(batch_size)),
							   .max_in_flight = cell_int4(COLUMN(max_in_flight)),
							   .max_attempts = cell_int4(COLUMN(max_attempts)),
							   .rate_limit = COLUMN(rate_limit)->isnull ?
												 0 :
												 DatumGetFloat8(COLUMN(rate_limit)->value),
							   .timeout = cell_microseconds(COLUMN(timeout)),
							   .disable_after = cell_microseconds(COLUMN(disable_after)),
							   .max_age = cell_microseconds(COLUMN(max_age)),
						   },
					   .log_successes = cell_bool(COLUMN(log_successes))};

	options.policy.batch_size = Min(Max(options.policy.batch_size, 1), PG_UINT16_MAX);
	options.policy.max_in_flight = Min(Max(options.policy.max_in_flight, 1), PG_UINT16_MAX);
	read_schedule(&options.policy, COLUMN(retry_schedule)->value);
	return options;
}

static Subscription
read_subscription(const Rows *rows, int index)
{
	return (Subscription){
		.id = cell_int8(COLUMN(id)),
		.options = read_options(rows, index),
		.position = {cell_set(COLUMN(scope)), !COLUMN(unrouted)->isnull,
					 cell_set(COLUMN(unrouted))},
		.progress_tid = cell_tid(COLUMN(ctid)),
	};
}

List *
subscriptions_load(const int64 *ids, int nids)
{
	Rows rows = sql_run(&some_subscriptions, int8_array(ids, nids));
	List *subscribers = NIL;

	for (int i = 0; i < rows.count; i++)
	{
		StoredSubscriber *stored = palloc0(sizeof(StoredSubscriber));

		stored->subscription = read_subscription(&rows, i);
		subscribers = lappend(subscribers, stored);
	}
	return subscribers;
}

List *
subscriptions_load_wishes(const int64 *ids, int nids)
{
	Rows result = sql_run(&some_wishes, int8_array(ids, nids));
	const Rows *rows = &result;
	List *wishes = NIL;

	for (int index = 0; index < rows->count; index++)
	{
		Wish *wish = palloc(sizeof(Wish));

		*wish = (Wish){cell_int8(COLUMN(id)), DatumGetArrayTypeP(COLUMN(topics)->value),
					   read_filter(rows, index)};
		wishes = lappend(wishes, wish);
	}
	return wishes;
}

static SubscriberIds
read_ids(Rows rows)
{
	SubscriberIds found = {palloc(rows.count * sizeof(int64)), rows.count};

	for (int i = 0; i < rows.count; i++)
		found.ids[i] = cell_int8(row_at(&rows, i));
	return found;
}

SubscriberIds
subscriptions_always_needed(void)
{
	return read_ids(sql_run(&always_needed, 0));
}

SubscriberIds
subscriptions_with_backlogs(void)
{
	return read_ids(sql_run(&with_backlogs, 0));
}

List *
subscriptions_of_tenants(const List *tenants)
{
	ArrayBuildState *names = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	ListCell *cell;

	foreach(cell, tenants)
		accumArrayResult(names, PointerGetDatum(lfirst(cell)), false, TEXTOID,
						 CurrentMemoryContext);

	Rows rows = sql_run(&of_tenants, makeArrayResult(names, CurrentMemoryContext),
						Int32GetDatum(transaction_need()->origin));
	List *interests = NIL;

	for (int i = 0; i < rows.count; i++)
	{
		Interest *interest = palloc(sizeof(Interest));

		*interest = read_interest(&rows, i);
		if (interest->tenant)
			interests = lappend(interests, interest);
	}
	return interests;
}

bool
subscriptions_have_tenants(void)
{
	return sql_run(&any_with_tenant, 0).count > 0;
}

/* A retry is further off than the schedule allows if that has changed, or the clock has. */
static void
hasten_retries(const Subscription *subscription, Instant now)
{
	int64 longest = SECONDS(1);

	for (int i = 0; i < subscription->options.policy.nsteps; i++)
		longest = Max(longest, subscription->options.policy.steps[i]);
	sql_run(&hasten_lanes, Int64GetDatum(subscription->id), Int64GetDatum(now),
			Int64GetDatum(now + longest + longest / 4));
}

static void
read_state(StoredSubscriber *stored, const Rows *rows, int index, Instant now)
{
	stored->subscription.may_have_dead = cell_bool(COLUMN(has_dead));
	stored->subscription.reported_failing = cell_bool(COLUMN(reported_failing));
	stored->subscription.reported_at = Min(cell_int8(COLUMN(reported_at)), now);
	stored->state = (FeedState){
		.last_chunk = cell_int8(COLUMN(last_chunk)),
		.nlanes = cell_int8(COLUMN(lanes)),
		.down = cell_bool(COLUMN(down)),
		.answering = cell_bool(COLUMN(answering)),
		.slow = cell_bool(COLUMN(slow)),
		.lessons = {cell_int8(COLUMN(latency)), cell_int4(COLUMN(width)), cell_int8(COLUMN(gap))},
		.disabled = cell_bool(COLUMN(disabled)),
		.retry_after_until = cell_int8(COLUMN(retry_after_until)),
		.rate_from = Min(cell_int8(COLUMN(rate_from)), now),
		.failing_since = cell_int8(COLUMN(failing_since)),
		.resumed_at = cell_int8(COLUMN(resumed_at)),
	};
	if (stored->state.nlanes > 0)
		hasten_retries(&stored->subscription, now);
}

void
subscriptions_load_states(const List *subscribers, Instant now)
{
	int count = list_length(subscribers);
	int64 *ids = palloc(count * sizeof(int64));

	if (count == 0)
		return;
	for (int i = 0; i < count; i++)
		ids[i] = ((const StoredSubscriber *) list_nth(subscribers, i))->subscription.id;

	Rows rows = sql_run(&feed_states, int8_array(ids, count), Int64GetDatum(now));

	for (int i = 0; i < count; i++)
		read_state(list_nth(subscribers, (int) cell_int8(cell_named(&rows, i, "position")) - 1),
				   &rows, i, now);
}
