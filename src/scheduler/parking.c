/*
 * parking.c
 *		Moves lanes to the store, which is what bounds memory.
 *
 * To park an event is to move its home from a chunk to the next place of its
 * lane.  To evict a lane is to park all its events and forget it.  An evicted
 * lane stays in memory, empty, until the journal is stored, so a lane that is
 * not in memory is always as the store says.
 */
#include "compat.h"

#include "scheduler/journal.h"
#include "scheduler/lane.h"

/* Parks an event that the lane does not hold in memory, after all its others. */
void
lane_park_behind(Feed *feed, Lane *lane, int64 sequence, int64 chunk)
{
	rangeset_add(&journal_chunk(feed, chunk)->removed, sequence);
	journal_park(feed, lane, lane->end_place++, sequence);
}

/* Parks the first nitems, and keeps them in memory too. */
void
lane_park(Feed *feed, Lane *lane, int nitems)
{
	LaneItem *item = lane->head;

	for (int i = 0; i < nitems; i++, item = item->next)
	{
		if (item->parked)
			continue;
		lane_park_behind(feed, lane, item->event.sequence, item->home);
		item->parked = true;
		item->home = lane->end_place - 1;
		lane->unread_place = lane->end_place;

		/* It must not come back from the store as one to send. */
		if (item->dropped)
			journal_unpark(feed, lane, item->home, item->event.sequence);
	}
}

/* Leaves only the first items in memory. */
void
lane_trim(Feed *feed, Lane *lane, int keep)
{
	lane_park(feed, lane, lane->nitems);
	lane_truncate(feed, lane, keep);
}

void
lane_evict(Feed *feed, Lane *lane, Instant now)
{
	lane_set_state(feed, lane, LANE_IDLE);
	lane_trim(feed, lane, 0);

	/*
	 * A slowed feed may take hours over the retries that are due, and a lane that
	 * has not failed must not wait for that.  Halving keeps such lanes in order.
	 */
	if (!lane->failure && lane->due_at <= now)
		lane->due_at = now / 2;
	else if (lane->due_at == 0)
		lane->due_at = now;
	journal_lane(feed, lane);
	if (lane_has_unread(lane))
		lane_set_state(feed, lane, LANE_EVICTED);
}

/*
 * How many items a lane may keep: enough for a batch or for a good while, as far
 * as all lanes at work then fit in half the share.
 */
int
parking_allowance(const Feed *feed)
{
	int room = feed_share(feed) / 2;
	int at_work = feed->nsending + feed->queue_lengths[QUEUE_FRESH];

	return Max(Min(Max(feed->policy.batch_size, room / 32), room / (at_work + 1)), 1);
}

typedef struct Shedding
{
	Instant now;
	int leaving; /* the weight that evicted lanes keep until the journal is stored */
} Shedding;

static void
count_if_evicted(Shedding *shedding, const Lane *lane)
{
	if (lane->state == LANE_EVICTED || lane->state == LANE_IDLE)
		shedding->leaving += LANE_WEIGHT + (lane->failure ? FAILURE_WEIGHT : 0);
}

static void
shed_lane(Feed *feed, Lane *lane, void *argument)
{
	Shedding *shedding = argument;
	int keep = Max(parking_allowance(feed), lane->nsending);

	if (lane->state == LANE_WAITING)
		lane_evict(feed, lane, shedding->now);
	else if (lane->nitems > keep && (lane->state == LANE_READY || lane->state == LANE_SENDING))
		lane_trim(feed, lane, keep);
	count_if_evicted(shedding, lane);
}

/*
 * Frees a good part of the feed's share: waiting lanes, deep ones, then those in
 * a queue.  Retries keep their order.  Of untried lanes the newest stay, since it is
 * to find a healthy one among them that the feed reads on.
 */
void
parking_shed(Feed *feed, Instant now)
{
	int target = feed_share(feed) * 3 / 4;
	Shedding shedding = {now};

	feed_visit_lanes(feed, shed_lane, &shedding);
	for (int queue = NQUEUES - 1; queue >= 0; queue--)
	{
		while (feed->weight - shedding.leaving > target && feed->queue_lengths[queue] > 1)
		{
			dlist_head *lanes = &feed->queues[queue];
			Lane *lane = queue == QUEUE_FRESH ? dlist_head_element(Lane, node, lanes) :
												dlist_tail_element(Lane, node, lanes);

			lane_evict(feed, lane, now);
			count_if_evicted(&shedding, lane);
		}
	}
	if (feed->journal.lanes != NIL)
		scheduler.needs_saving = true;
}

static void
shed_excess(Feed *feed, Instant now)
{
	if (scheduler.weight > scheduler.max_weight && feed->weight > 2 * feed_share(feed))
		parking_shed(feed, now);
}

/*
 * Shares shrink as more feeds get busy, and a feed that is paused or waiting has no
 * turns in which to notice.  So each turn also looks at one other feed.
 */
void
parking_balance(Feed *feed, Instant now)
{
	if (scheduler.weight <= scheduler.max_weight)
		return;

	dlist_node *other = dlist_pop_head_node(&scheduler.busy);

	dlist_push_tail(&scheduler.busy, other);
	shed_excess(dlist_container(Feed, busy_node, other), now);
	shed_excess(feed, now);
}
