/*
 * intake.c
 *		How events get into lanes: straight from the reader while the feed
 *		keeps up, and from its stored chunks when it does not.  Those of deep
 *		lanes are deferred on the way, and come in later.
 */
#include "compat.h"

#include "scheduler/deferral.h"
#include "scheduler/journal.h"
#include "scheduler/lane.h"

/* A chunk is rewritten whole whenever it changes, so keep it small. */
#define CHUNK_SPANS 128

/* Each save also leaves an old version of the row, which an old snapshot would keep. */
#define CHUNK_SAVES 16

#define LARGEST_READ 2048

/* With fewer lanes than this at work, look further along the backlog for others. */
#define FEW_LANES 16

typedef void (*Intake)(Feed *feed, const Entry *entry, int64 chunk, Instant now);

static void
admit(Feed *feed, const Entry *entry, int64 chunk, Instant now)
{
	Lane *lane = lane_find(feed, entry->lane);

	if (!lane)
	{
		lane = lane_create(feed, entry->lane);
		if (revival_may_find(feed, entry->lane))
			lane_set_state(feed, lane, LANE_UNKNOWN);
	}

	if (lane_has_unread(lane))
		lane_park_behind(feed, lane, entry->event.sequence, chunk);
	else
		lane_push(feed, lane, &entry->event, chunk, false);

	if (lane_keeps_failing(lane) && lane->tail && !lane->tail->parked)
		lane_park(feed, lane, lane->nitems);
	if (lane->state == LANE_IDLE)
		lane_requeue(feed, lane, now);
}

static void
admit_or_defer(Feed *feed, const Entry *entry, int64 chunk, Instant now)
{
	if (!deferral_offer(feed, entry, chunk))
		admit(feed, entry, chunk, now);
}

/* There may be chunks in the store that the feed has not seen. */
static void
feed_expect_chunks(Feed *feed)
{
	if (!feed->behind)
		feed->open_events = 0;
	feed->behind = true;
	feed_wake(feed, 0);
}

/* Gives the id for a chunk that the caller will store, after all that is pending so far. */
int64
feed_reserve_chunk(Feed *feed)
{
	feed_expect_chunks(feed);
	feed->open_events = 0;
	return ++feed->last_chunk;
}

static void
add_to_open_chunk(Feed *feed, int64 sequence)
{
	if (feed->open_events == 0 || block_start(sequence) != block_start(feed->open_last) ||
		feed->open_spans >= CHUNK_SPANS || feed->open_saves >= CHUNK_SAVES)
	{
		feed->last_chunk++;
		feed->open_events = feed->open_spans = feed->open_saves = 0;
	}
	feed->open_events++;
	feed->open_spans += sequence != feed->open_last + 1;
	feed->open_last = sequence;
	rangeset_add(&journal_chunk(feed, feed->last_chunk)->added, sequence);
}

/* Makes the event pending for the subscriber.  Each entity's must be routed in order. */
void
feed_route(Feed *feed, const Entry *entry, Instant now)
{
	if (!feed->behind && (!feed_is_sending(feed) || feed->weight >= feed_share(feed) ||
						  deferral_is_full(feed) || journal_is_full()))
		feed_expect_chunks(feed);
	add_to_open_chunk(feed, entry->event.sequence);

	if (!feed->behind)
	{
		feed->read_chunk = feed->last_chunk;
		feed->probed = false;
		admit_or_defer(feed, entry, feed->last_chunk, now);
		feed_wake(feed, now);
	}
	else if (feed->unsaved_chunk == 0)
		feed->unsaved_chunk = feed->last_chunk;
}

static bool
open_next_chunk(Feed *feed)
{
	int64 before = feed->unsaved_chunk ? feed->unsaved_chunk : PG_INT64_MAX;
	int64 id = backlog_next_chunk(feed->owner, feed->read_chunk, before, &feed->reading);

	if (id == 0 && feed->unsaved_chunk)
	{
		journal_await(feed);
		return false;
	}
	if (id == 0 || id == feed->last_chunk)
		feed->open_events = 0;
	if (id == 0)
		feed->behind = false;
	else
		feed->read_chunk = id;
	return id != 0;
}

/* Hands the first events among a chunk's numbers to take, and returns where it stopped. */
static int64
read_slice(Feed *feed, int64 chunk, const RangeSet *numbers, Intake take, Instant now)
{
	/* Each event may need a lane, and a feed that holds twice its share has to park some. */
	int max = Min(feed_share(feed) / 8, LARGEST_READ);
	Entry *entries = palloc(max * sizeof(Entry));
	int64 stopped_at;
	int count = backlog_read_events(feed->owner, numbers, max, entries, &stopped_at);
	RangeSet wanted = rangeset_empty();
	RangeSet unwanted = rangeset_empty();

	for (int i = 0; i < count; i++)
	{
		rangeset_add(&wanted, entries[i].event.sequence);
		take(feed, &entries[i], chunk, now);
	}

	rangeset_union_below(&unwanted, numbers, stopped_at);
	rangeset_subtract(&unwanted, &wanted);
	if (!rangeset_is_empty(&unwanted))
		rangeset_union(&journal_chunk(feed, chunk)->removed, &unwanted);
	feed_wake(feed, now);
	return stopped_at;
}

/*
 * Reading on is free while there is room.  Past that it means parking, which is
 * worth it only if a healthy entity might be waiting behind what we hold: when
 * few lanes have work, or when those that we try are all refused.  If they
 * find the receiver unavailable it is most likely an outage, so read just one
 * slice for each probe.
 */
static bool
should_read(const Feed *feed)
{
	const Pace *pace = &feed->pace;
	int fresh = feed->queue_lengths[QUEUE_FRESH];
	int64 enough = Max(pace->window, FEW_LANES);

	if (pace_is_down(pace) && pace->unreachable)
		return fresh == 0 && feed->weight < feed_share(feed) / 2;
	if (pace_is_down(pace))
		return fresh == 0 || feed->probed;
	if (pace_is_slowed(pace) && !pace_may_be_down(pace))
		return true;
	if (feed->weight < feed_share(feed))
		return fresh < 2 * enough * feed->policy.batch_size;

	/* Requests that hang go past the window, so an empty queue counts too. */
	if (fresh == 0)
		return feed->nsending < Max(enough, feed->policy.max_in_flight);

	/* To look for more lanes than the share can hold would park the whole backlog. */
	return fresh + feed->nsending < Min(enough, feed_share(feed) / 2 / (LANE_WEIGHT + 1));
}

/* Has it read all its chunks, and would it read on if there were more? */
bool
feed_wants_events(const Feed *feed)
{
	return feed_is_sending(feed) && !feed->behind && should_read(feed);
}

static void
read_on(Feed *feed, Instant now)
{
	if (rangeset_is_empty(&feed->reading) && !open_next_chunk(feed))
		return;
	if (feed->weight >= feed_share(feed))
		parking_shed(feed, now);
	rangeset_remove_below(&feed->reading,
						  read_slice(feed, feed->read_chunk, &feed->reading, admit_or_defer, now));
	feed->probed = false;
}

/* Other lanes may have filled the share, and are no reason to park while these keep pace. */
static void
read_deferred(Feed *feed, Instant now)
{
	const Deferred *first = deferral_first(feed);

	if (feed->weight >= feed_share(feed) * 3 / 2)
		parking_shed(feed, now);
	deferral_advance(feed, read_slice(feed, first->chunk, &first->numbers, admit, now));
}

static void
read_chunks(Feed *feed, Instant now)
{
	bool wants_new = feed->behind && should_read(feed);
	bool wants_deferred = deferral_is_wanted(feed) || (wants_new && deferral_is_full(feed));

	if ((wants_new || wants_deferred) && scheduler.needs_saving)
	{
		journal_await(feed);
		return;
	}
	if (wants_deferred)
		read_deferred(feed, now);
	if (wants_new && !deferral_is_full(feed))
		read_on(feed, now);
	revival_resolve(feed, now);
}

/*
 * Brings in from the store what the feed needs next: a bounded amount, so that
 * other feeds get their turns.  If it raises an error, call it again later.
 */
void
feed_refill(Feed *feed, Instant now)
{
	feed_update_pull(feed);
	parking_balance(feed, now);
	if (!feed_is_sending(feed))
		return;

	revival_resolve(feed, now);
	read_chunks(feed, now);
	revival_bring_due(feed, now);
	revival_end_waits(feed, now);
	revival_reload(feed, now);
}
