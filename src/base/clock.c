/*
 * clock.c
 *		A monotonic clock that was set by the wall clock, so that its readings
 *		can be stored as timestamps.
 */
#include "compat.h"

#include <math.h>
#include <time.h>

#include "utils/timestamp.h"

#include "base/clock.h"

#define LARGEST_DRIFT SECONDS(2)
#define LONGEST_SLEEP SECONDS(60)

static int64 offset;

static int64
monotonic(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return SECONDS(time.tv_sec) + time.tv_nsec / 1000;
}

void
clock_resynchronize(void)
{
	offset = GetCurrentTimestamp() - monotonic();
}

Instant
clock_now(void)
{
	if (unlikely(offset == 0))
		clock_resynchronize();
	return monotonic() + offset;
}

/* Has the wall clock been set forward or back, so that it no longer agrees with ours? */
bool
clock_has_stepped(void)
{
	Instant before = clock_now();
	TimestampTz wall = GetCurrentTimestamp();

	return wall < before - LARGEST_DRIFT || wall > clock_now() + LARGEST_DRIFT;
}

/*
 * A timeout in milliseconds that lasts until "at".  It is capped, so that a caller who sleeps
 * for it still notices a step of the wall clock.
 */
long
clock_milliseconds_until(Instant at, Instant now)
{
	return at <= now ? 0 : (long) ((Min(at - now, LONGEST_SLEEP) + 999) / 1000);
}

/*
 * When to poll next for something awaited from "since" on.  The longer the wait has been, the
 * longer the gap.
 */
Instant
clock_next_poll(Instant since, Instant now)
{
	return now + Min(Max((now - since) / 4, MILLISECONDS(1)), MILLISECONDS(100));
}

/* Clamped to between none and a century, so that it can be added to a time. */
int64
interval_microseconds(const Interval *interval)
{
	double days = (double) interval->month * DAYS_PER_MONTH + interval->day;

	return (int64) fmax(0, fmin(days * USECS_PER_DAY + (double) interval->time,
								100 * DAYS_PER_YEAR * USECS_PER_DAY));
}
