/*
 * delivery.h
 *		Gives the feeds their turns.
 */
#ifndef OUTBOX_DELIVERY_H
#define OUTBOX_DELIVERY_H

#include "scheduler/feed.h"

/* May this feed start a request now? */
typedef bool (*Permit)(const Feed *feed, Instant now);

/* Returns the number of requests started. */
extern int delivery_take_turns(Instant now, Permit permit);

#endif
