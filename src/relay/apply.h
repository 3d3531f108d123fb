/*
 * apply.h
 *		Carries out what users ask of the relay through outbox.change.
 */
#ifndef OUTBOX_APPLY_H
#define OUTBOX_APPLY_H

#include "base/clock.h"

extern void apply_init(void);

/* Applies a few milliseconds' worth.  Returns false while that fails. */
extern bool apply_tend(Instant now);
extern Instant apply_next_wake(void);

#endif
