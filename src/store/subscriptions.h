/*
 * subscriptions.h
 *		Reads outbox.subscriber.
 */
#ifndef OUTBOX_SUBSCRIPTIONS_H
#define OUTBOX_SUBSCRIPTIONS_H

#include "utils/jsonpath.h"

#include "rangeset.h"
#include "scheduler/feed.h"

/* Which events a subscriber gets, and how fast.  It is the owner of a Feed. */
typedef struct Subscription
{
	int64 id;			   /* first, to serve as the key of a hash table */
	MemoryContext context; /* holds all that the rest points to */
	char *name;
	int32 origin;
	int ntopics;
	text **topics;
	JsonPath *filter;
	RangeSet scope;
	Policy policy;
	uint64 routed;				  /* for the router */
	ItemPointerData progress_tid; /* where its progress was last written: only a hint */
} Subscription;

/* Lists of Subscription, with their contexts below the current one.  ids may be NULL for all. */
extern List *subscriptions_load(const int64 *ids, int nids);

/* An array, with an element for each.  This may write. */
extern FeedState *subscriptions_load_states(const List *subscriptions, Instant now);

extern bool subscription_has_topic(const Subscription *subscription, const char *topic, int length);

#endif
