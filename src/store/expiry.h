/*
 * expiry.h
 *		What housekeeping reads and writes.
 */
#ifndef OUTBOX_EXPIRY_H
#define OUTBOX_EXPIRY_H

#include "datatype/timestamp.h"

#include "rangeset.h"
#include "store/catalog.h"

/* False if a user's transaction is making use of old events. */
extern bool expiry_try_lock(const Catalog *catalog);

/* No event from this number on may be removed. */
extern int64 expiry_limit(int32 origin);

/* Nor may these, among the numbers from from up to end: the held, the parked and the dead. */
extern RangeSet expiry_needed(int32 origin, int64 from, int64 end);
extern void expiry_remove(const RangeSet *numbers, bool archive);

/* Logs each backlog that has grown old, at most hourly.  Returns whether there is any backlog. */
extern bool expiry_warn_of_old_backlogs(int32 origin);

#endif
