/*
 * housekeeping.c
 *		Removes expired events, digests new ones, and warns of old backlogs.
 *
 * The sweep moves up the log.  It passes over events that are held, parked or dead,
 * and goes back for them when some have been released.
 */
#include "compat.h"

#include "reader/reader.h"
#include "relay/housekeeping.h"
#include "settings.h"
#include "store/digest.h"
#include "store/expiry.h"
#include "store/origins.h"
#include "store/selections.h"
#include "store/transaction.h"

#define PAUSE SECONDS(2)
#define BACKLOG_CHECK_EVERY SECONDS(300)

/* Payloads differ in size a millionfold, so the slice adapts to take about this long. */
#define SLICE_TIME MILLISECONDS(5)
#define SMALLEST_SLICE 4
#define LARGEST_SLICE 8192

/* Going back over stuck events gets no more than this share of the time. */
#define REVISIT_REST_FACTOR 20

/* An event stamped further ahead than this met a wrong clock, and must not stop the sweep. */
#define FUTURE SECONDS(60)

static struct
{
	Instant at;
	int64 position;
	int64 furthest;
	int64 first_passed; /* 0 if none was */
	bool released;
	bool revisiting;
	Instant revisit_at;
	int slice;
} sweep = {.slice = SMALLEST_SLICE};

static Instant digest_at;
static Instant backlog_check_at;

void
housekeeping_notice_progress(bool released)
{
	Instant soon = clock_now() + PAUSE;

	sweep.at = Min(sweep.at, soon);
	sweep.released |= released;
	digest_at = Min(digest_at, soon);
	backlog_check_at = Min(backlog_check_at, soon + BACKLOG_CHECK_EVERY);
}

typedef struct Slice
{
	RangeSet expired;
	int64 end;
	bool passed_some;
	Instant next_at; /* when there will be more to do */
} Slice;

static void
choose_slice(Slice *slice, int32 origin, Instant now)
{
	Log *log = transaction_log();
	int64 limit = -1;
	RangeSet rest = rangeset_span(sweep.position, SEQUENCE_END);

	log_seek(log, &rest);
	for (int i = 0; i < sweep.slice; i++)
	{
		const LogRow *row = log_next(log);

		if (!row)
		{
			slice->next_at = NEVER;
			return;
		}

		bool is_odd = !origin_is_own(row->origin) || row->emitted_at > now + FUTURE;

		if (!is_odd && row->emitted_at > now - SECONDS(settings.retention))
		{
			slice->next_at = row->emitted_at + SECONDS(settings.retention) + PAUSE;
			return;
		}
		if (limit < 0)
			limit = expiry_limit(origin);
		if (row->ref.sequence >= limit)
		{
			slice->next_at = NEVER;
			return;
		}
		if (!is_odd)
			rangeset_add(&slice->expired, row->ref.sequence);
		slice->passed_some |= is_odd;
		slice->end = row->ref.sequence + 1;
	}
}

static void
remove_slice(Slice *slice, int32 origin)
{
	RangeSet needed = expiry_needed(origin, sweep.position, slice->end);

	slice->passed_some |= !rangeset_is_empty(&needed);
	rangeset_subtract(&slice->expired, &needed);
	if (!rangeset_is_empty(&slice->expired))
	{
		expiry_remove(&slice->expired, settings.on_expiry == ON_EXPIRY_ARCHIVE);
		selections_forget_below(Max(slice->end, sweep.furthest));
	}
	if (slice->end > sweep.furthest)
		digest_forget_below(origin, slice->end);
}

static void
sweep_slice(void *argument)
{
	Instant now = *(Instant *) argument;
	Slice slice = {.expired = rangeset_empty(), .end = sweep.position, .next_at = now};
	const Catalog *catalog = transaction_need();
	int32 origin = catalog->origin;

	/* Each statement takes a new snapshot, so those below see whoever had the lock before. */
	if (!expiry_try_lock(catalog))
		return;
	choose_slice(&slice, origin, now);

	Instant start = clock_now();

	if (slice.end > sweep.position)
		remove_slice(&slice, origin);
	transaction_end();

	Instant end = clock_now();

	if (end - start > SLICE_TIME)
		sweep.slice = Max(sweep.slice / 2, SMALLEST_SLICE);
	else if (slice.next_at == now)
		sweep.slice = Min(sweep.slice * 2, LARGEST_SLICE);
	if (slice.passed_some && sweep.first_passed == 0)
		sweep.first_passed = Max(sweep.position, 1);
	if (slice.passed_some)
		sweep.revisit_at = Max(sweep.revisit_at, now) + REVISIT_REST_FACTOR * (end - now);
	sweep.position = slice.end;
	sweep.revisiting = slice.end < sweep.furthest && slice.next_at == now;
	sweep.furthest = Max(sweep.furthest, slice.end);
	sweep.at = Max(slice.next_at, end + (end - now) / 2);
}

static Instant
revisit_time(void)
{
	bool wanted = sweep.released && sweep.first_passed != 0 && !sweep.revisiting;

	return wanted ? sweep.revisit_at : NEVER;
}

static void
digest_block(void *argument)
{
	Instant now = *(Instant *) argument;
	bool more =
		digest_next_block(transaction_need()->origin, sweep.furthest, reader_saved_position() + 1);

	transaction_end();
	digest_at = more ? clock_now() + 2 * (clock_now() - now) : NEVER;
}

static void
check_backlogs(void *unused)
{
	bool any = expiry_warn_of_old_backlogs(transaction_need()->origin);

	transaction_end();
	backlog_check_at = any ? clock_now() + BACKLOG_CHECK_EVERY : NEVER;
}

/* A chore that does not set its own next time is tried again after a pause. */
static void
do_chore(Instant *at, Step chore, const char *activity)
{
	Instant now = clock_now();

	*at = now + PAUSE;
	transaction_end();
	transaction_try(chore, &now, activity);
	transaction_end();
}

void
housekeeping_tend(Instant now)
{
	if (now >= revisit_time())
	{
		sweep.position = sweep.first_passed;
		sweep.first_passed = 0;
		sweep.revisit_at = now + PAUSE;
		sweep.at = now;
	}
	if (sweep.first_passed == 0)
		sweep.released = false;

	if (now >= sweep.at)
		do_chore(&sweep.at, sweep_slice, "remove expired events");
	else if (now >= digest_at)
		do_chore(&digest_at, digest_block, "digest events");
	else if (now >= backlog_check_at)
		do_chore(&backlog_check_at, check_backlogs, "check the backlogs");
}

Instant
housekeeping_next_wake(void)
{
	return Min(Min(sweep.at, revisit_time()), Min(digest_at, backlog_check_at));
}
