/*
 * unread.h
 *		The part of the log that the relay has yet to read, as of the active snapshot.
 */
#ifndef OUTBOX_UNREAD_H
#define OUTBOX_UNREAD_H

#include "datatype/timestamp.h"

#include "base/rangeset.h"

/*
 * The unread numbers, without those of restored events, and without those of events that other
 * transactions have committed and that were emitted before "since".
 */
extern RangeSet unread_still_to_come(TimestampTz since);

#endif
