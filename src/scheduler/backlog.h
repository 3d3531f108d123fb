/*
 * backlog.h
 *		What the scheduler asks of the store.
 *
 * store/backlog.c answers from the tables, and the simulation from a model.
 * Each function may raise an error, so the scheduler changes nothing around a
 * call that it could not leave as it is.  Results are in the current context.
 */
#ifndef OUTBOX_BACKLOG_H
#define OUTBOX_BACKLOG_H

#include "nodes/pg_list.h"

#include "base/rangeset.h"
#include "scheduler/types.h"

/* A lane with parked events.  They have places from first_place, with holes, to end_place. */
typedef struct StoredLane
{
	uint64 key;
	bool is_stored; /* false only for one that is being saved for the first time */
	int64 first_place;
	int64 end_place;
	Instant due_at;
	Failure failure; /* attempts may be 0; sequence is that of the head, or below it */
} StoredLane;

/* A parked event. */
typedef struct Place
{
	uint64 lane;
	int64 place;
	int64 sequence;
} Place;

typedef struct PlaceRange
{
	uint64 lane;
	int64 first_place;
	int64 end_place;
} PlaceRange;

/* Adds the first chunk with after < id < before to numbers, and returns its id, or 0. */
extern int64 backlog_next_chunk(void *owner, int64 after, int64 before, RangeSet *numbers);

/*
 * Looks at up to max of these events, from the lowest, and gives those that
 * exist and that the subscriber wants.  All below *stopped_at were looked at.
 */
extern int backlog_read_events(void *owner, const RangeSet *numbers, int max, Entry *entries,
							   int64 *stopped_at);

/* The StoredLanes among these keys. */
extern List *backlog_find_lanes(void *owner, const uint64 *keys, int nkeys);

/* The first max StoredLanes after (due_at, key), in that order.  Keys compare as signed. */
extern List *backlog_lanes_by_due(void *owner, Instant due_at, uint64 key, int max);

/* The first max Places of each range, in the order of the ranges and then of place. */
extern List *backlog_read_parked(void *owner, const PlaceRange *ranges, int nranges, int max);

#endif
