/*
 * record.c
 *		Gathers attempts in memory, and writes them just before the progress that they led to.
 *
 * Delivery does not depend on any of it.  While the tables are locked or the disk is full, it waits
 * in memory, up to a limit.  On any other error it is dropped.
 *
 * Requests that a subscriber answers alike, and that begin and end within a millisecond of each
 * other, share a row.  So the faster the relay sends, the less each attempt costs.
 */
#include "compat.h"

#include "common/hashfn.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "relay/notices.h"
#include "relay/record.h"
#include "relay/roster.h"
#include "store/attempts.h"
#include "store/counts.h"
#include "store/transaction.h"

#define SAME_TIME MILLISECONDS(1)
#define RETRY_LATER SECONDS(2)
#define PROBE_GAP SECONDS(1)
#define PROBE_BURST (10 * PROBE_GAP)
#define FAILURES_BETWEEN_TRIMS 100
#define MOST_BYTES (16 * (Size) 1024 * 1024)

static struct
{
	MemoryContext parent;
	MemoryContext context;
	List *sets;
	uint64 sets_before; /* the number of all that are no longer in the list */
	Counts tenant_counts;
	bool has_tenant_counts;
	bool is_held_up;  /* the last write must be tried again */
	Instant write_at; /* even if no save comes */
	Instant probes_paid_until;
} record;

static bool
same_text(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

/* A request that began after the others had ended may have waited for them, and stays apart. */
static bool
can_join(const AttemptSet *set, const Request *request, const RequestItem *item, const Reply *reply,
		 Instant now)
{
	const RangeSet *numbers = &set->numbers;

	return !set->may_be_erased && !item->was_dropped && now - set->ended_at < SAME_TIME &&
		   request->started_at < set->ended_at &&
		   llabs(request->started_at - set->started_at) < SAME_TIME &&
		   item->sequence - numbers->spans[0].lo < ATTEMPT_SET_SPAN &&
		   numbers->spans[numbers->nspans - 1].hi - item->sequence <= ATTEMPT_SET_SPAN &&
		   item->attempt == set->attempt && reply->status == set->status &&
		   same_text(reply->error, set->error) && same_text(reply->response, set->response);
}

static void
add_attempt(Subscriber *subscriber, const Request *request, const RequestItem *item,
			const Reply *reply, Instant now)
{
	const text *tenant = subscriber->subscription.options.interest.tenant;
	AttemptSet *set =
		subscriber->last_attempts > record.sets_before ?
			list_nth(record.sets, (int) (subscriber->last_attempts - record.sets_before - 1)) :
			NULL;

	if (!set || !can_join(set, request, item, reply, now))
	{
		set = palloc(sizeof(AttemptSet));
		*set = (AttemptSet){
			.subscriber = subscriber->subscription.id,
			.tenant = tenant ?
						  (text *) DatumGetPointer(datumCopy(PointerGetDatum(tenant), false, -1)) :
						  NULL,
			.started_at = request->started_at,
			.ended_at = now,
			.attempt = item->attempt,
			.status = reply->status,
			.error = reply->error ? pstrdup(reply->error) : NULL,
			.response = reply->response ? pstrdup(reply->response) : NULL,
			.numbers = rangeset_empty(),
			.may_be_erased = item->was_dropped,
		};
		record.sets = lappend(record.sets, set);
		subscriber->last_attempts = record.sets_before + list_length(record.sets);
	}
	rangeset_add(&set->numbers, item->sequence);
}

static void
add_attempts(Subscriber *subscriber, const Request *request, const Reply *reply, Instant now)
{
	Size bytes = MemoryContextMemAllocated(record.context, false);

	scheduler.needs_saving |= bytes > MOST_BYTES / 4 && !record.is_held_up;
	if (bytes > MOST_BYTES && record.is_held_up)
		return;

	MemoryContext caller = MemoryContextSwitchTo(record.context);
	const RequestItem *end = request->items + request->nitems;
	Reply kept = *reply;

	/* The reply to a batch may quote an event that has just been erased. */
	for (const RequestItem *item = request->items; item < end; item++)
		if (item->sent && item->was_dropped && request->nsent > 1)
			kept.response = NULL;
	for (const RequestItem *item = request->items; item < end; item++)
		if (item->sent)
			add_attempt(subscriber, request, item, &kept, now);
	MemoryContextSwitchTo(caller);
}

/* Thousands of receivers may be down for weeks, so probes that only fail again share a low rate. */
static bool
may_record_probe(Instant now)
{
	if (record.probes_paid_until > now + PROBE_BURST)
		return false;
	record.probes_paid_until = Max(record.probes_paid_until, now) + PROBE_GAP;
	record.write_at = Min(record.write_at, now + PROBE_GAP);
	return true;
}

static Counts *
counts_of(Subscription *subscription)
{
	if (subscription->options.interest.tenant)
	{
		record.has_tenant_counts = true;
		return &record.tenant_counts;
	}
	if (!subscription->counts)
		subscription->counts = MemoryContextAllocZero(record.parent, sizeof(Counts));
	return subscription->counts;
}

static void
on_attempt(const Request *request, const Reply *reply, Instant now)
{
	Subscriber *subscriber = request->feed->owner;
	Counts *counts = counts_of(&subscriber->subscription);
	bool succeeded = reply->outcome == OUTCOME_ACKNOWLEDGED;

	counts_note_request(counts, reply->outcome, request->nsent, now - request->started_at);
	for (int i = 0; succeeded && i < request->nitems; i++)
		if (request->items[i].sent)
			counts_note_lag(counts, now - request->items[i].emitted_at);
	if (succeeded ? subscriber->subscription.options.log_successes :
					request->is_news || may_record_probe(now))
		add_attempts(subscriber, request, reply, now);
	notices_consider(&subscriber->subscription, request, reply, now);
}

void
record_init(MemoryContext context)
{
	memset(&record, 0, sizeof(record));
	record.parent = context;
	record.write_at = NEVER;
	record.context = AllocSetContextCreate(context, "outbox attempts", ALLOCSET_DEFAULT_SIZES);
	notices_init(context);
	scheduler.on_attempt = on_attempt;
}

/* Goes by chance, since a count would be lost whenever the relay leaves. */
static void
trim_now_and_then(void)
{
	int64 trimmed = 0;
	ListCell *cell;

	foreach(cell, record.sets)
	{
		const AttemptSet *set = lfirst(cell);
		Subscriber *subscriber = set->error ? roster_find(set->subscriber) : NULL;

		if (!subscriber)
			continue;
		subscriber->failures_floor = Min(subscriber->failures_floor, set->started_at);
		if (set->subscriber == trimmed ||
			murmurhash32((uint32) set->started_at) % FAILURES_BETWEEN_TRIMS != 0)
			continue;
		trimmed = set->subscriber;
		subscriber->failures_floor = attempts_trim(trimmed, subscriber->failures_floor);
	}
}

static void
write_attempts(void *unused)
{
	if (!attempts_try_lock())
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("outbox.attempt_set is locked"));
	attempts_save(record.sets);
	trim_now_and_then();
	if (record.has_tenant_counts)
		counts_save_for_tenants(&record.tenant_counts);
	transaction_end();
}

static void
forget_attempts(void)
{
	record.sets_before += list_length(record.sets);
	record.sets = NIL;
	MemoryContextReset(record.context);
	record.tenant_counts = (Counts){0};
	record.has_tenant_counts = false;
}

/* Returns false if it is worth trying again. */
static bool
try_to_write(Step step, const char *activity)
{
	const ErrorData *error = transaction_attempt(step, NULL);

	if (error && (error_is_passing(error) ||
				  ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_INSUFFICIENT_RESOURCES))
	{
		record.is_held_up = true;
		record.write_at = clock_now() + RETRY_LATER;
		return false;
	}
	if (error)
		transaction_complain(error, activity, "Delivery goes on without it.");
	return true;
}

/* A notice has a transaction to itself, so that one which cannot be emitted costs no other. */
void
record_write(void)
{
	record.is_held_up = false;
	record.write_at = NEVER;
	if ((record.sets != NIL || record.has_tenant_counts) &&
		try_to_write(write_attempts, "record attempts"))
		forget_attempts();
	while (notices_are_pending() && try_to_write(notices_emit_first, "emit a notice"))
		notices_forget_first();
}

bool
record_is_held_up(void)
{
	return record.is_held_up;
}

Instant
record_next_wake(void)
{
	return record.write_at;
}
