/*
 * unread.h
 *		The part of the log that the relay has yet to read, as of the active snapshot.
 */
#ifndef OUTBOX_UNREAD_H
#define OUTBOX_UNREAD_H

#include "datatype/timestamp.h"

#include "base/rangeset.h"

/* The unread numbers, less the restored events, and less those before since that others have
 * committed. */
extern RangeSet unread_still_to_come(TimestampTz since);

#endif
