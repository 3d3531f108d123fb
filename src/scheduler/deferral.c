/*
 * deferral.c
 *		Lets a feed read past a few deep lanes without parking their events.
 *
 * Those events stay in their chunks, and memory notes only their numbers, as
 * ranges.  They are read a second time, in order, when a lane runs low.  None of
 * this is stored: after a restart, the chunks are read from the start anyway.
 *
 * Parking is still what happens when the ranges grow too many, or when one such
 * lane runs ahead of another.
 */
#include "compat.h"

#include "scheduler/deferral.h"
#include "scheduler/lane.h"

#define MOST_LANES 32
#define SHALLOWEST 8

/* What a Deferred takes beside its spans, in spans. */
#define OVERHEAD 4

/* A lane with deferred events, and the last of them.  All its later ones are deferred too. */
typedef struct DeepLane
{
	uint64 key;
	int64 chunk;
	int64 sequence;
} DeepLane;

typedef struct Deferral
{
	dlist_head queue; /* of Deferred, by chunk; never empty */
	int nspans;
	int nlanes;
	DeepLane lanes[MOST_LANES];
} Deferral;

/* So that MOST_LANES of this depth fill half the feed's share. */
static int
deep(const Feed *feed)
{
	return Max(Max(feed_share(feed) / (2 * MOST_LANES), 2 * feed->policy.batch_size), SHALLOWEST);
}

static int64
depth_of(const Lane *lane)
{
	return lane->nitems + lane->end_place - lane->unread_place;
}

static DeepLane *
find_lane(Deferral *deferral, uint64 key)
{
	for (int i = 0; deferral && i < deferral->nlanes; i++)
		if (deferral->lanes[i].key == key)
			return &deferral->lanes[i];
	return NULL;
}

/* NULL unless the lane is deep and well, and there is room for one more. */
static DeepLane *
add_lane(Feed *feed, const Lane *lane)
{
	if (!lane || lane->failure || depth_of(lane) < deep(feed) || deferral_is_full(feed))
		return NULL;
	if (!feed->deferral)
	{
		feed->deferral = MemoryContextAllocZero(scheduler.context, sizeof(Deferral));
		dlist_init(&feed->deferral->queue);
	}
	if (feed->deferral->nlanes == MOST_LANES)
		return NULL;
	return &feed->deferral->lanes[feed->deferral->nlanes++];
}

static Deferred *
last_for(Deferral *deferral, int64 chunk)
{
	if (dlist_is_empty(&deferral->queue) ||
		dlist_tail_element(Deferred, node, &deferral->queue)->chunk != chunk)
	{
		Deferred *deferred = MemoryContextAlloc(scheduler.context, sizeof(Deferred));

		*deferred = (Deferred){.chunk = chunk, .numbers = rangeset_in(scheduler.context)};
		dlist_push_tail(&deferral->queue, &deferred->node);
		deferral->nspans += OVERHEAD;
	}
	return dlist_tail_element(Deferred, node, &deferral->queue);
}

bool
deferral_offer(Feed *feed, const Entry *entry, int64 chunk)
{
	DeepLane *lane = find_lane(feed->deferral, entry->lane);

	if (!lane && !(lane = add_lane(feed, lane_find(feed, entry->lane))))
		return false;
	*lane = (DeepLane){entry->lane, chunk, entry->event.sequence};

	RangeSet *numbers = &last_for(feed->deferral, chunk)->numbers;
	int before = numbers->nspans;

	rangeset_add(numbers, entry->event.sequence);
	feed->deferral->nspans += numbers->nspans - before;
	return true;
}

bool
deferral_is_full(const Feed *feed)
{
	return feed->deferral && feed->deferral->nspans > feed_share(feed) / 4;
}

/* A lane that keeps failing wants its events too, to park them. */
bool
deferral_is_wanted(Feed *feed)
{
	for (int i = 0; feed->deferral && i < feed->deferral->nlanes; i++)
	{
		const Lane *lane = lane_find(feed, feed->deferral->lanes[i].key);

		if (!lane || depth_of(lane) <= deep(feed) / 2 || lane_keeps_failing(lane))
			return true;
	}
	return false;
}

const Deferred *
deferral_first(const Feed *feed)
{
	return dlist_head_element(Deferred, node, &feed->deferral->queue);
}

void
deferral_advance(Feed *feed, int64 stopped_at)
{
	Deferral *deferral = feed->deferral;
	Deferred *first = dlist_head_element(Deferred, node, &deferral->queue);

	deferral->nspans -= first->numbers.nspans;
	rangeset_remove_below(&first->numbers, stopped_at);
	deferral->nspans += first->numbers.nspans;

	bool is_done = rangeset_is_empty(&first->numbers);

	for (int i = deferral->nlanes - 1; i >= 0; i--)
		if (deferral->lanes[i].chunk == first->chunk &&
			(is_done || deferral->lanes[i].sequence < stopped_at))
			deferral->lanes[i] = deferral->lanes[--deferral->nlanes];
	if (is_done)
	{
		dlist_delete(&first->node);
		pfree(first);
		deferral->nspans -= OVERHEAD;
	}
	if (dlist_is_empty(&deferral->queue))
	{
		pfree(deferral);
		feed->deferral = NULL;
	}
}

void
deferral_drop(Feed *feed, const RangeSet *numbers)
{
	dlist_iter iterator;

	if (!feed->deferral)
		return;
	dlist_foreach(iterator, &feed->deferral->queue)
	{
		RangeSet *deferred = &dlist_container(Deferred, node, iterator.cur)->numbers;

		feed->deferral->nspans -= deferred->nspans;
		rangeset_subtract(deferred, numbers);
		feed->deferral->nspans += deferred->nspans;
	}
}

void
deferral_clear(Feed *feed)
{
	while (feed->deferral)
		deferral_advance(feed, SEQUENCE_END);
}
