/*
 * housekeeping.h
 *		The relay's background chores, a few milliseconds at a time.
 */
#ifndef OUTBOX_HOUSEKEEPING_H
#define OUTBOX_HOUSEKEEPING_H

#include "clock.h"

extern void housekeeping_tend(Instant now);
extern Instant housekeeping_next_wake(void);

/* released: events that were passed over, being held, parked or dead, may now be free. */
extern void housekeeping_notice_progress(bool released);

#endif
