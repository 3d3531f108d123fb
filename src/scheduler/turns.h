/*
 * turns.h
 *		Decides which feed has the next turn.  feed.h declares the rest of turns.c.
 */
#ifndef OUTBOX_TURNS_H
#define OUTBOX_TURNS_H

#include "scheduler/feed.h"

/* Has it a backlog, and a receiver so fast that it could use all of the relay's time? */
extern bool turns_is_pressing(const Feed *feed);

/* Has such a feed had a turn just now? */
extern bool turns_are_pressed(Instant now);

/*
 * For the rest after work that no healthy receiver is waiting for.  The result is more than
 * usual while a feed is pressing.
 */
extern int64 turns_lengthen_rest(int64 usual, Instant now);

/* For the scheduler */
extern void turns_init(void);
extern void turns_cancel(Feed *feed);

#endif
