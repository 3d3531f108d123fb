/*
 * fence.h
 *		Says when commits that we have seen can no longer be lost.
 */
#ifndef OUTBOX_FENCE_H
#define OUTBOX_FENCE_H

#include "access/xlogdefs.h"

#include "base/clock.h"

typedef struct Fence
{
	bool raised;
	Instant raised_at;
	XLogRecPtr local;	/* must be on our disk; may be invalid */
	XLogRecPtr standby; /* must be on the synchronous standbys; invalid until known */
} Fence;

extern void fence_raise(Fence *fence, XLogRecPtr commit_lsn, Instant now);
extern bool fence_is_down(Fence *fence, Instant now);
extern bool fence_is_stuck(const Fence *fence, Instant now);
extern Instant fence_next_look(const Fence *fence, Instant now);

#endif
