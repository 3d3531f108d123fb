/*
 * tenure.h
 *		How long a relay stays, and how it winds down.
 */
#ifndef OUTBOX_TENURE_H
#define OUTBOX_TENURE_H

#include "clock.h"
#include "shared.h"

typedef enum Phase
{
	PHASE_SERVING,
	PHASE_WINDING_DOWN, /* would yield, but awaits a slow request; serves the quick meanwhile */
	PHASE_YIELDING,		/* starts nothing, and exits once its requests have ended */
	PHASE_STOPPING,		/* likewise, but waits for them only so long */
} Phase;

/* loan is NULL unless this is an assistant. */
extern void tenure_begin(Loan *loan, Instant now);
extern Phase tenure_phase(Instant now);

/* The first is for any work done, and the second for each new reading of the gauge. */
extern void tenure_note_work(Instant now);
extern void tenure_review(Instant now);

/*
 * work_at is when there will be work, if no news comes.  A relay that is blocked,
 * by its tables or by a standby, does not count as idle.
 */
extern bool tenure_is_over(Instant now, Phase phase, Instant work_at, bool blocked);
extern Instant tenure_next_look(Instant now, Phase phase, Instant work_at);

static inline bool
phase_starts_requests(Phase phase)
{
	return phase == PHASE_SERVING || phase == PHASE_WINDING_DOWN;
}

#endif
