/*
 * subscriber.h
 *		All that the relay keeps of one subscriber.
 */
#ifndef OUTBOX_SUBSCRIBER_H
#define OUTBOX_SUBSCRIBER_H

#include "http/endpoint.h"
#include "relay/filter_budget.h"
#include "routing/subscription.h"
#include "scheduler/feed.h"

/* How a subscriber comes by its events.  See trails.c. */
typedef enum Trail
{
	TRAIL_NONE,		  /* from the reader, as they are read */
	TRAIL_WAITING,	  /* it trails, and has no use for more events yet */
	TRAIL_URGENT,	  /* it is catching up, and would send them at once */
	TRAIL_BACKGROUND, /* it is catching up, but not for the sake of a healthy receiver */
	TRAIL_SUSPENDED,  /* it trails, and must stay where it is until a change has been applied */
} Trail;

typedef struct Subscriber
{
	Subscription subscription; /* first: the router and the feed point to it */
	Feed *feed;
	FilterUse filter_use;
	uint64 last_load;		/* the last call of roster_load() that found it */
	dlist_node roster_node; /* if it has a tenant */
	uint64 last_attempts;	/* see record.c */
	Instant failures_floor; /* see attempts_trim() */

	/* See trails.c */
	Trail trail;
	dlist_node trail_node;
	int64 waiting_from; /* the reader's position when it began to wait */
	uint64 last_batch;	/* the last batch, of the reader or of a catch-up, that it took part in */
	bool stored_as_trailing;
	dlist_node moved_node; /* if subscription.position_changed */

	/* See sender.c */
	Endpoint *endpoint; /* loaded when needed */
	Instant endpoint_used_at;
	dlist_node endpoint_node;
	dlist_head deliveries;
	FilterUse template_use;
	FilterUse accept_use;
	bool trouble_logged;
} Subscriber;

#endif
