/*
 * expiry.h
 *		What the sweep for expired events reads and writes.
 */
#ifndef OUTBOX_EXPIRY_H
#define OUTBOX_EXPIRY_H

#include "base/rangeset.h"

/* False while a user's call is choosing old events.  The lock lasts until the transaction ends. */
extern bool expiry_try_lock(void);

/* A restored subscriber may need any event, so none expires while there is one. */
extern bool expiry_is_suspended(void);

/* Takes away the numbers, all of one block, that are in a backlog or are dead letters. */
extern void expiry_spare_needed(RangeSet *numbers);
extern void expiry_remove(const RangeSet *numbers, bool archive);

/* Removes what is recorded about events that were between these numbers, and are all gone. */
extern void expiry_forget(int64 from, int64 end);

/* Logs each backlog that has grown old, at most hourly.  Returns whether there is any backlog. */
extern bool expiry_warn_of_old_backlogs(void);

#endif
