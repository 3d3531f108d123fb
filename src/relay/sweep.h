/*
 * sweep.h
 *		Goes through the log, and removes the events that have expired.
 */
#ifndef OUTBOX_SWEEP_H
#define OUTBOX_SWEEP_H

#include "base/clock.h"
#include "base/rangeset.h"

extern void sweep_init(MemoryContext context, const RangeSet *unswept);

/* Events among these numbers may have been passed over, and may now be free to expire. */
extern void sweep_again(const RangeSet *numbers);

/* Does the same for all that the journals release.  Call it before they are stored. */
extern void sweep_note_journals(void);

/* What is to be stored with the cursor. */
extern const RangeSet *sweep_unswept(void);
extern bool sweep_has_unsaved(void);
extern void sweep_saved(void);

/* Asks for a pass soon. */
extern void sweep_notice_progress(void);
extern Instant sweep_next_wake(void);

/* Takes one step.  The journals must be empty.  Raises errors. */
extern void sweep_step(Instant now);

#endif
