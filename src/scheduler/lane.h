/*
 * lane.h
 *		One subscriber's queue for one entity.  Private to the scheduler.
 */
#ifndef OUTBOX_LANE_H
#define OUTBOX_LANE_H

#include "scheduler/backlog.h"
#include "scheduler/feed.h"

/* Memory is counted in items. */
#define LANE_WEIGHT 4
#define FAILURE_WEIGHT 8

typedef enum LaneState
{
	LANE_IDLE,		 /* in no list: empty, or between two states */
	LANE_UNKNOWN,	 /* in feed->unknown */
	LANE_NEEDS_LOAD, /* in feed->needing_load */
	LANE_READY,		 /* in feed->queues[queue] */
	LANE_SENDING,
	LANE_WAITING, /* in feed->waiting */
	LANE_EVICTED, /* forgotten once the journal is stored */
} LaneState;

struct Lane
{
	uint64 key;
	LaneItem *head;
	LaneItem *tail;
	int nitems;
	int nsending;	 /* so many items at the head are in a request */
	int batch_limit; /* narrowed by a failed batch, to find the event at fault */
	LaneState state;
	ReadyQueue queue;
	bool changed; /* in the journal */
	bool stored;  /* the store has a StoredLane for it */
	bool revived; /* came due in the store, and has not been tried since */
	Instant due_at;

	/* Places from unread_place to end_place are only in the store, or in the journal. */
	int64 unread_place;
	int64 saved_place;
	int64 end_place;

	int64 head_sequence; /* of the last head known */
	Failure *failure;
	int64 answers_at_failure;
	int64 cut_off_sequence; /* the last event that was sent again for a stale connection */

	union
	{
		dlist_node node;
		pairingheap_node timer;
	};
};

typedef void (*LaneVisitor)(Feed *feed, Lane *lane, void *argument);

extern void feed_init_lanes(Feed *feed);
extern void feed_visit_lanes(Feed *feed, LaneVisitor visit, void *argument);
extern Lane *lane_find(Feed *feed, uint64 key);
extern Lane *lane_create(Feed *feed, uint64 key);
extern void lane_destroy(Feed *feed, Lane *lane);
extern void lane_push(Feed *feed, Lane *lane, const EventRef *event, int64 home, bool parked);
extern void lane_truncate(Feed *feed, Lane *lane, int keep);
extern void lane_finish_head(Feed *feed, Lane *lane);
extern void lane_finish_dropped(Feed *feed, Lane *lane, int nitems);
extern void lane_set_failure(Feed *feed, Lane *lane, const Failure *failure);
extern void lane_set_state(Feed *feed, Lane *lane, LaneState state);
extern void lane_requeue(Feed *feed, Lane *lane, Instant now);

/* parking.c */
extern void lane_park(Feed *feed, Lane *lane, int nitems);
extern void lane_park_behind(Feed *feed, Lane *lane, int64 sequence, int64 chunk);
extern void lane_trim(Feed *feed, Lane *lane, int keep);
extern void lane_evict(Feed *feed, Lane *lane, Instant now);
extern int parking_allowance(const Feed *feed);
extern void parking_balance(Feed *feed, Instant now);
extern void parking_shed(Feed *feed, Instant now);

/* revival.c */
extern void lane_forget(Feed *feed, Lane *lane);
extern void revival_expect(Feed *feed, int64 nevicted);
extern bool revival_may_find(const Feed *feed, uint64 key);
extern void revival_rewind(Feed *feed);
extern void revival_resolve(Feed *feed, Instant now);
extern void revival_bring_due(Feed *feed, Instant now);
extern void revival_end_waits(Feed *feed, Instant now);
extern void revival_reload(Feed *feed, Instant now);

static inline bool
lane_has_unread(const Lane *lane)
{
	return lane->unread_place < lane->end_place;
}

/* Then all its events are parked, so that a new relay need not read them from chunks again. */
static inline bool
lane_keeps_failing(const Lane *lane)
{
	return lane->failure && lane->failure->attempts > 1;
}

#endif
