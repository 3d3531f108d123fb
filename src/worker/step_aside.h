/*
 * step_aside.h
 *		How a relay makes way for DROP DATABASE and its kin.
 */
#ifndef OUTBOX_STEP_ASIDE_H
#define OUTBOX_STEP_ASIDE_H

#include "base/clock.h"

/* In the command's backend.  If forced, the relay leaves even if sessions of users stay. */
extern void step_aside_claim(Oid database, bool forced);

/* In the relay. */
extern bool step_aside_is_due(Instant now);
extern Instant step_aside_next_look(Instant now);

#endif
