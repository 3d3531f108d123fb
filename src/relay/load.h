/*
 * load.h
 *		How busy the relay's thread is.
 */
#ifndef OUTBOX_LOAD_H
#define OUTBOX_LOAD_H

#include "base/clock.h"

extern void load_init(void);
extern void load_note_sleep(Instant from, Instant to);
extern void load_note_requests(int count, Instant now);
extern void load_note_pass(Instant now);

/*
 * Says when background work may go on, after a step that began at start and has just ended.  The
 * rest is up to rest_per_work times as long as the step, and shorter if little is being sent.
 */
extern Instant load_rest_after(Instant start, int rest_per_work);

#endif
