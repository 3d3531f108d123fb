/*
 * roster.h
 *		The subscribers that this relay serves.
 */
#ifndef OUTBOX_ROSTER_H
#define OUTBOX_ROSTER_H

#include "http/endpoint.h"
#include "store/subscriptions.h"

typedef struct Subscriber
{
	Subscription subscription; /* first: the router and the feed point to it */
	Feed *feed;
	bool lent;		/* an assistant sends for it; its feed here only takes events */
	int64 requests; /* started lately; see lending.c */
	Instant filter_rested_at;

	/* See delivery.c */
	Endpoint *endpoint; /* loaded when needed */
	bool endpoint_used;
	dlist_head deliveries;
	bool trouble_logged;

	/* See budget.c */
	int sockets;
	size_t bytes;
	bool queued;
	dlist_node queue_node;
} Subscriber;

extern void roster_init(void);

/*
 * These raise errors, and then change nothing.  Each has a transaction to itself.
 * roster_load() adds, updates and removes the subscribers with these ids, or all.
 */
extern void roster_load(const int64 *ids, int nids);
extern void roster_reload_feeds(const List *subscribers);

extern Subscriber *roster_find(int64 id);
extern List *roster_list(void);
extern const List *roster_match(const char *topic, int length);
extern bool roster_is_sending(void);

#endif
