/*
 * lifecycle.h
 *		How long a relay stays, and how it winds down.
 */
#ifndef OUTBOX_LIFECYCLE_H
#define OUTBOX_LIFECYCLE_H

#include "scheduler/feed.h"

typedef enum Phase
{
	PHASE_SERVING,
	PHASE_WINDING_DOWN, /* would yield, but awaits a slow request; serves the quick meanwhile */
	PHASE_YIELDING,		/* starts nothing, and exits once its requests have ended */
	PHASE_STOPPING,		/* likewise, but waits for them only so long */
} Phase;

extern void lifecycle_begin(Instant now);
extern Phase lifecycle_phase(Instant now);
extern void lifecycle_note_work(Instant now);
extern void lifecycle_check_clock(void);

/* May this feed start a request in the present phase? */
extern bool lifecycle_permits(const Feed *feed, Instant now);

/*
 * work_at is when there will be work, if no news comes.  A relay that is blocked,
 * by its tables or by a standby, does not count as idle.
 */
extern bool lifecycle_is_over(Instant now, Instant work_at, bool blocked);
extern Instant lifecycle_next_look(Instant now, Instant work_at);

static inline bool
phase_starts_requests(Phase phase)
{
	return phase == PHASE_SERVING || phase == PHASE_WINDING_DOWN;
}

#endif
