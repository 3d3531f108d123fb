/*
 * journal.h
 *		What the scheduler has done since it was last stored.
 *
 * The store applies the journals of all feeds in scheduler.changed in one
 * transaction, additions before removals, and then calls journal_saved().
 * Losing a journal costs only repeats.
 */
#ifndef OUTBOX_JOURNAL_H
#define OUTBOX_JOURNAL_H

#include "scheduler/backlog.h"
#include "scheduler/feed.h"

typedef struct ChunkEdit
{
	int64 id;
	RangeSet added;
	RangeSet removed;
} ChunkEdit;

/* For the store */
extern bool journal_describe_lane(const Lane *lane, StoredLane *stored);
extern void journal_saved(void);

/* For the scheduler */
extern void journal_await(Feed *feed);
extern bool journal_is_full(void);
extern void journal_progress(Feed *feed);
extern void journal_acknowledged(Feed *feed, int64 sequence);
extern ChunkEdit *journal_chunk(Feed *feed, int64 id);
extern void journal_lane(Feed *feed, Lane *lane);
extern void journal_park(Feed *feed, Lane *lane, int64 place, int64 sequence);
extern void journal_unpark(Feed *feed, Lane *lane, int64 place, int64 sequence);
extern void journal_dead(Feed *feed, const Failure *failure);
extern void journal_discard(Feed *feed);
extern Failure *failure_copy(const Failure *failure, MemoryContext context);

#endif
