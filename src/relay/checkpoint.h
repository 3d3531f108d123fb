/*
 * checkpoint.h
 *		Stores the relay's progress, often enough that a crash repeats little.
 */
#ifndef OUTBOX_CHECKPOINT_H
#define OUTBOX_CHECKPOINT_H

#include "base/clock.h"

extern void checkpoint_init(void);

/* Raises errors.  Afterwards the journals are empty. */
extern void checkpoint_save(void);

/* Saves if the time has come, or if urgent.  Returns whether it did. */
extern bool checkpoint_tend(Instant now, bool urgent);

/* Before exiting. */
extern void checkpoint_finish(void);

/* NEVER once all is stored and on disk. */
extern Instant checkpoint_next_wake(void);

/* While saves fail nothing may be read or sent, or the journals would grow without end. */
extern bool checkpoint_is_failing(void);

#endif
