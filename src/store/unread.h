/*
 * unread.h
 *		The numbers that the relay has yet to route, as of the active snapshot.
 */
#ifndef OUTBOX_UNREAD_H
#define OUTBOX_UNREAD_H

#include "datatype/timestamp.h"

#include "rangeset.h"

extern RangeSet unread_numbers(int32 origin);

/* Those, less the restored events, and those before since that others have committed. */
extern RangeSet unread_still_to_come(TimestampTz since);

/* The first open event of an entity that is among these numbers: its transaction, if any. */
extern TransactionId unread_first_open(const text *entity, const RangeSet *among, int64 *sequence);

#endif
