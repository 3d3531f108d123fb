/*
 * housekeeping.h
 *		The relay's background chores, a few milliseconds at a time.
 */
#ifndef OUTBOX_HOUSEKEEPING_H
#define OUTBOX_HOUSEKEEPING_H

#include "base/clock.h"

extern void housekeeping_tend(Instant now);
extern Instant housekeeping_next_wake(void);
extern void housekeeping_notice_progress(void);

#endif
