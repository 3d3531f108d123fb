/*
 * relay.h
 *		One database's relay, without the process that it runs in.
 */
#ifndef OUTBOX_RELAY_H
#define OUTBOX_RELAY_H

#include "relay/delivery.h"
#include "store/cursor.h"

/* max_weight is the memory for all lanes, in items.  Everything is allocated below the context. */
extern void relay_init(MemoryContext context, const Cursor *cursor, int max_weight,
					   size_t body_bytes);

/* Reads the log, applies changes and routes.  Returns whether the relay may go on to send. */
extern bool relay_take_in(Instant now);

/* Has it been unable to use its tables, and since when?  NEVER if it can. */
extern Instant relay_failing_since(void);

/* When there will be something for relay_take_in() to do, or a turn to take, if no news comes. */
extern Instant relay_next_work(Instant now, bool may_send);

#endif
