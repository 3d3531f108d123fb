/*
 * changes_queue.h
 *		Learns of committed changes as soon as they commit, and keeps them until they are applied.
 */
#ifndef OUTBOX_CHANGES_QUEUE_H
#define OUTBOX_CHANGES_QUEUE_H

#include "base/clock.h"
#include "store/changes.h"

extern void changes_queue_init(MemoryContext context);

/*
 * Finds every change that committed before the call, and suspends its subscriber.  Nothing may
 * be routed or sent until this has returned true.
 */
extern bool changes_queue_notice(Instant now);

/* Up to max of the first changes, either for single subscribers or for all.  Returns how many. */
extern int changes_queue_peek(bool for_all, const Change **changes, int max);

/* Takes away the first of them.  It was applied and deleted, or else is not ours to apply. */
extern void changes_queue_pop(bool for_all, bool was_deleted);
extern int changes_queue_length(void);

#endif
