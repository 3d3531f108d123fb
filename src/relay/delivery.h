/*
 * delivery.h
 *		Turns the scheduler's requests into HTTP, and replies back.
 */
#ifndef OUTBOX_DELIVERY_H
#define OUTBOX_DELIVERY_H

#include "relay/roster.h"

#define SLOW_REQUEST MILLISECONDS(250)

extern void delivery_init(void);

/*
 * Gives each feed that is due a turn, or only those whose requests end quickly.
 * Returns the number of requests started.
 */
extern int delivery_take_turns(Instant now, bool only_quick);

/* Handles replies, waiting for one at most until then. */
extern void delivery_await(Instant until);

extern Instant delivery_oldest(const Subscriber *subscriber);
extern void delivery_cancel_all(Subscriber *subscriber);
extern void delivery_forget_endpoint(Subscriber *subscriber);

static inline bool
delivery_is_slow(const Subscriber *subscriber, Instant now)
{
	return delivery_oldest(subscriber) <= now - SLOW_REQUEST;
}

#endif
