/*
 * deferral.h
 *		Events of deep lanes that were read once, and left in their chunks.  Private
 *		to the scheduler.
 */
#ifndef OUTBOX_DEFERRAL_H
#define OUTBOX_DEFERRAL_H

#include "scheduler/feed.h"

/* The events that were left in one chunk. */
typedef struct Deferred
{
	dlist_node node;
	int64 chunk;
	RangeSet numbers;
} Deferred;

/* Returns whether it took the event.  If not, its lane has none deferred. */
extern bool deferral_offer(Feed *feed, const Entry *entry, int64 chunk);

/* While it is full, offer no more events. */
extern bool deferral_is_full(const Feed *feed);
extern bool deferral_is_wanted(Feed *feed);

/* If either of those holds: what to read next, and then how far that got. */
extern const Deferred *deferral_first(const Feed *feed);
extern void deferral_advance(Feed *feed, int64 stopped_at);

extern void deferral_drop(Feed *feed, const RangeSet *numbers);
extern void deferral_clear(Feed *feed);

#endif
