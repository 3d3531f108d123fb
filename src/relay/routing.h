/*
 * routing.h
 *		Hands the events that the reader lets go to the subscribers that follow it.
 */
#ifndef OUTBOX_ROUTING_H
#define OUTBOX_ROUTING_H

#include "base/clock.h"

/* Pass awaited as false if every subscriber is paused, so that nobody waits for the events. */
extern void routing_route_batch(bool awaited, Instant now);

#endif
