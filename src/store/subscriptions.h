/*
 * subscriptions.h
 *		Reads outbox.subscriber, and what the relay has stored of each.
 */
#ifndef OUTBOX_SUBSCRIPTIONS_H
#define OUTBOX_SUBSCRIPTIONS_H

#include "routing/subscription.h"
#include "scheduler/feed.h"

typedef struct StoredSubscriber
{
	Subscription subscription;
	FeedState state;
} StoredSubscriber;

/* Returns a List of StoredSubscriber, without their states.  Pass NULL as ids to load all. */
extern List *subscriptions_load(const int64 *ids, int nids);

/* Fills in their states.  This may write. */
extern void subscriptions_load_states(const List *subscribers, Instant now);

#endif
