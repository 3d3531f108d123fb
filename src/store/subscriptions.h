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

typedef struct SubscriberIds
{
	int64 *ids;
	int count;
} SubscriberIds;

/* Those that have no tenant, and those that trail.  Some may be listed twice. */
extern SubscriberIds subscriptions_always_needed(void);

/* Those that have a tenant, and have stored events that they could be sent. */
extern SubscriberIds subscriptions_with_backlogs(void);

/* Takes a List of text *, and returns the Interest of each of their subscribers that has joined. */
extern List *subscriptions_of_tenants(const List *tenants);
extern bool subscriptions_have_tenants(void);

/* Returns a List of StoredSubscriber, without their states. */
extern List *subscriptions_load(const int64 *ids, int nids);

/* The options that routing needs, and that can change. */
typedef struct Wish
{
	int64 subscriber;
	ArrayType *topics;
	JsonPath *filter;
} Wish;

/* Returns a List of those, much sooner than all the options could be loaded. */
extern List *subscriptions_load_wishes(const int64 *ids, int nids);

/* Fills in their states.  This may write. */
extern void subscriptions_load_states(const List *subscribers, Instant now);

#endif
