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

/* A list of StoredSubscriber, without their states, in the current context.  ids may be NULL for
 * all. */
extern List *subscriptions_load(const int64 *ids, int nids);

/* Fills in their states.  This may write. */
extern void subscriptions_load_states(const List *subscribers, Instant now);

#endif
