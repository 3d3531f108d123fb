/*
 * routing.h
 *		Hands the events that the reader lets go to the subscribers that follow it.
 */
#ifndef OUTBOX_ROUTING_H
#define OUTBOX_ROUTING_H

#include "base/clock.h"

/* awaited is false while no subscriber is being sent to. */
extern void routing_route_batch(bool awaited, Instant now);

#endif
