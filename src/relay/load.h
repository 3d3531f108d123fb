/*
 * load.h
 *		How busy the relay's thread is.
 */
#ifndef OUTBOX_LOAD_H
#define OUTBOX_LOAD_H

#include "base/clock.h"

extern void load_init(void);
extern void load_note_sleep(Instant from, Instant to);
extern void load_note_request(Instant now);
extern void load_note_pass(Instant now);

/*
 * For work that no receiver is waiting for, which began at start and has just ended: when there may
 * be more.  If the relay is sending meanwhile, that is after a rest so many times as long.
 */
extern Instant load_rest_after(Instant start, int rest_per_work);

#endif
