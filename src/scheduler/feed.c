/*
 * feed.c
 *		The life of a feed: its timer, its share of memory, and what operators
 *		do to it.
 */
#include "compat.h"

#include "utils/memutils.h"

#include "scheduler/budget.h"
#include "scheduler/deferral.h"
#include "scheduler/journal.h"
#include "scheduler/lane.h"

#define SMALLEST_SHARE 32

Scheduler scheduler;

static int
compare_wake(const pairingheap_node *a, const pairingheap_node *b, void *unused)
{
	return pg_cmp_s64(pairingheap_const_container(Feed, timer, b)->wake_at,
					  pairingheap_const_container(Feed, timer, a)->wake_at);
}

/* Everything is allocated below context.  max_weight is in items, of some 50 bytes. */
void
scheduler_init(MemoryContext context, int max_weight)
{
	scheduler = (Scheduler){
		.context = context,
		.item_context =
			SlabContextCreate(context, "outbox items", SLAB_DEFAULT_BLOCK_SIZE, sizeof(LaneItem)),
		.journal_context = AllocSetContextCreate(context, "outbox journal", ALLOCSET_DEFAULT_SIZES),
		.max_weight = max_weight,
		.awaited_at = NEVER,
		.timers.ph_compare = compare_wake,
	};
	dlist_init(&scheduler.due[false]);
	dlist_init(&scheduler.due[true]);
	dlist_init(&scheduler.busy);
	dlist_init(&scheduler.changed);
}

static Feed *
first_timer(void)
{
	if (pairingheap_is_empty(&scheduler.timers))
		return NULL;
	return pairingheap_container(Feed, timer, pairingheap_first(&scheduler.timers));
}

Instant
scheduler_next_wake(void)
{
	if (!dlist_is_empty(&scheduler.due[false]) || !dlist_is_empty(&scheduler.due[true]))
		return 0;
	return first_timer() ? first_timer()->wake_at : NEVER;
}

static void
cancel_timer(Feed *feed)
{
	if (feed->wake_at != NEVER)
		pairingheap_remove(&scheduler.timers, &feed->timer);
	feed->wake_at = NEVER;
}

/* Quick feeds have a queue of their own, so that they never wait behind a crowd of others. */
void
scheduler_fire_timers(Instant now)
{
	Feed *feed;

	while ((feed = first_timer()) && feed->wake_at <= now)
	{
		cancel_timer(feed);
		feed->is_due = true;
		dlist_push_tail(&scheduler.due[pace_is_quick(&feed->pace, now)], &feed->due_node);
	}
}

/*
 * Takes a feed whose timer has fired.  The caller gives it a turn: feed_refill(), and then
 * feed_take() for as long as feed_is_ready(), which sets the timer again when it says no.
 * A turn that ends sooner must see to it that feed_wake() is called.
 */
Feed *
scheduler_due_feed(bool quick)
{
	if (dlist_is_empty(&scheduler.due[quick]))
		return NULL;

	Feed *feed = dlist_container(Feed, due_node, dlist_pop_head_node(&scheduler.due[quick]));

	feed->is_due = false;
	return feed;
}

/* Asks for a turn no later than at. */
void
feed_wake(Feed *feed, Instant at)
{
	if (at >= feed->wake_at || feed->is_due)
		return;
	cancel_timer(feed);
	feed->wake_at = at;
	pairingheap_add(&scheduler.timers, &feed->timer);
}

Feed *
feed_create(void *owner, const Policy *policy, const FeedState *state)
{
	Feed *feed = MemoryContextAllocZero(scheduler.context, sizeof(Feed));

	feed->owner = owner;
	feed->policy = *policy;
	feed->disabled = state->disabled;
	pace_init(&feed->pace, state->down);
	feed->pace.answers = state->answering;
	feed->pace.slow = state->slow;
	feed->pace.retry_after_until = state->retry_after_until;
	feed->pace.rate_from = state->rate_from;
	feed->last_chunk = state->last_chunk;
	feed->behind = state->last_chunk > 0;
	feed->reading = rangeset_in(scheduler.context);
	feed_init_lanes(feed);
	dlist_init(&feed->requests);
	revival_expect(feed, state->nlanes);
	feed->wake_at = NEVER;
	revival_rewind(feed);
	return feed;
}

static void
destroy_lane(Feed *feed, Lane *lane, void *unused)
{
	lane_destroy(feed, lane);
}

/* Loses the feed's journal.  Its requests must have been ended or abandoned. */
void
feed_destroy(Feed *feed)
{
	Assert(feed->pace.in_flight == 0);
	budget_begin_turn(feed);
	budget_end_turn(feed);
	journal_discard(feed);
	feed_visit_lanes(feed, destroy_lane, NULL);
	cancel_timer(feed);
	if (feed->is_due)
		dlist_delete(&feed->due_node);
	rangeset_clear(&feed->reading);
	deferral_clear(feed);
	if (feed->last_error)
		pfree(feed->last_error);
	pfree(feed);
}

/* The weight that the feed may keep in memory. */
int
feed_share(const Feed *feed)
{
	int sharers = Max(scheduler.nbusy + (feed->weight == 0), 8);

	return Max(scheduler.max_weight / sharers, SMALLEST_SHARE);
}

typedef struct ChosenEvents
{
	const RangeSet *numbers;
	Instant now;
} ChosenEvents;

static void
retry_lane(Feed *feed, Lane *lane, void *argument)
{
	const ChosenEvents *chosen = argument;

	if (lane->state == LANE_WAITING && lane->failure &&
		rangeset_contains(chosen->numbers, lane->failure->sequence))
	{
		lane_set_state(feed, lane, LANE_IDLE);
		lane->due_at = 0;
		lane_requeue(feed, lane, chosen->now);
	}
}

/*
 * Ends the wait of these events, if they are failing.  Like feed_drop(), it
 * follows the same change in the store, made while the journal was empty.
 */
void
feed_retry_now(Feed *feed, const RangeSet *numbers, Instant now)
{
	feed_visit_lanes(feed, retry_lane, &(ChosenEvents){numbers, now});
	pace_forgive(&feed->pace);
	feed->error_noted_at = 0;
	journal_progress(feed);
	revival_rewind(feed);
}

static void
drop_from_lane(Feed *feed, Lane *lane, void *argument)
{
	const ChosenEvents *chosen = argument;
	bool hit = lane->failure && rangeset_contains(chosen->numbers, lane->failure->sequence);

	for (LaneItem *item = lane->head; item; item = item->next)
		if (rangeset_contains(chosen->numbers, item->event.sequence))
			item->dropped = hit = true;
	if (!hit || lane->state == LANE_SENDING || lane->state == LANE_UNKNOWN)
		return;

	lane_set_state(feed, lane, LANE_IDLE);
	if (!lane->head)
	{
		lane_set_failure(feed, lane, NULL);
		lane->due_at = 0;
	}
	lane_finish_dropped(feed, lane, lane->nitems);
	lane_requeue(feed, lane, chosen->now);
}

/* These events are owed no more. */
void
feed_drop(Feed *feed, const RangeSet *numbers, Instant now)
{
	rangeset_subtract(&feed->reading, numbers);
	deferral_drop(feed, numbers);
	feed_visit_lanes(feed, drop_from_lane, &(ChosenEvents){numbers, now});
	revival_rewind(feed);
}
