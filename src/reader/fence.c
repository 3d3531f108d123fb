/*
 * fence.c
 *		A commit can be visible before it is durable: with synchronous_commit
 *		off or local, or when the wait for a standby was cancelled.  To send its
 *		event then could make a ghost.
 */
#include "compat.h"

#include "access/xlog.h"
#include "postmaster/interrupt.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/lwlock.h"

#include "reader/fence.h"

#define STUCK_AFTER SECONDS(1)

/* A flush stops all else, so rest between two for as long as the last one took. */
static Instant next_flush_at;

/* Covers commits up to commit_lsn, and all that were already flushed. */
void
fence_raise(Fence *fence, XLogRecPtr commit_lsn, Instant now)
{
	*fence = (Fence){.raised = true, .raised_at = now, .local = commit_lsn};
}

static bool
is_on_disk(XLogRecPtr lsn, Instant now)
{
	if (XLogRecPtrIsInvalid(lsn) || !XLogNeedsFlush(lsn))
		return true;
	if (now < next_flush_at)
		return false;

	Instant start = clock_now();

	XLogFlush(lsn);
	next_flush_at = 2 * clock_now() - start;
	return true;
}

/* SyncRepWaitForLSN() would block, so look at the position that it waits for. */
static bool
is_on_standbys(Fence *fence)
{
	/* The new settings may name a standby. */
	if (ConfigReloadPending)
		return false;
	if (max_wal_senders == 0 || !SyncRepStandbyNames || SyncRepStandbyNames[0] == '\0')
		return true;
	if (XLogRecPtrIsInvalid(fence->standby))
		fence->standby = flushed_lsn();

	LWLockAcquire(SyncRepLock, LW_SHARED);

	XLogRecPtr confirmed = WalSndCtl->lsn[SYNC_REP_WAIT_FLUSH];

	LWLockRelease(SyncRepLock);
	return confirmed >= fence->standby;
}

bool
fence_is_down(Fence *fence, Instant now)
{
	if (fence->raised && is_on_disk(fence->local, now) && is_on_standbys(fence))
		fence->raised = false;
	return !fence->raised;
}

bool
fence_is_stuck(const Fence *fence, Instant now)
{
	return fence->raised && !XLogRecPtrIsInvalid(fence->standby) &&
		   now > fence->raised_at + STUCK_AFTER;
}

/* Nobody tells us when a standby catches up. */
Instant
fence_next_look(const Fence *fence, Instant now)
{
	return fence->raised ? clock_next_poll(fence->raised_at, now) : NEVER;
}
