/*
 * progress.h
 *		Stores what the scheduler has done.  The caller saves the cursor in the same
 *		transaction: an event leaves the unread numbers as it enters chunks.
 */
#ifndef OUTBOX_PROGRESS_H
#define OUTBOX_PROGRESS_H

#include "base/clock.h"

extern void progress_save_journals(Instant now);

/* Where the last transaction's commit is in the WAL, and whether that is on disk. */
extern uint64 progress_last_commit(void);
extern bool progress_is_flushed(uint64 position);
extern void progress_flush(uint64 position);

#endif
