/*
 * gauge.h
 *		How busy this relay's thread is.
 */
#ifndef OUTBOX_GAUGE_H
#define OUTBOX_GAUGE_H

#include "clock.h"

extern void gauge_note_sleep(Instant from, Instant to);

/* Call it once a pass.  Returns true every so often, when it has measured anew. */
extern bool gauge_measure(Instant now);
extern bool gauge_is_full(void);
extern bool gauge_is_light(void);

#endif
