/*
 * checkpoint.h
 *		Stores the relay's progress, often enough that a crash repeats little.
 */
#ifndef OUTBOX_CHECKPOINT_H
#define OUTBOX_CHECKPOINT_H

#include "clock.h"

/* Raises errors.  Afterwards the journals are empty. */
extern void checkpoint_save(void);

/* Saves if the time has come, or if urgent.  Returns whether it did. */
extern bool checkpoint_tend(Instant now, bool urgent);
extern void checkpoint_finish(void);

extern Instant checkpoint_next_wake(void);
extern bool checkpoint_is_failing(void);

#endif
