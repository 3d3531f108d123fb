/*
 * progress.h
 *		Stores what the reader and the scheduler have done.  The caller puts both
 *		in one transaction: an event leaves the unread numbers as it enters chunks.
 */
#ifndef OUTBOX_PROGRESS_H
#define OUTBOX_PROGRESS_H

#include "clock.h"
#include "rangeset.h"

extern int64 progress_load_cursor(int32 origin, RangeSet *held);
extern void progress_save_cursor(int32 origin, int64 old_read_to, int64 read_to,
								 const RangeSet *settled);
extern void progress_save_journals(Instant now);

#endif
