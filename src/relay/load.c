/*
 * load.c
 *		Measures how busy the relay is.
 *
 * The scheduler allows more requests in flight only if the relay has had time to spare, since
 * they would otherwise only cost sockets.  Background work rests while the relay is sending.
 */
#include "compat.h"

#include <math.h>

#include "relay/load.h"
#include "scheduler/feed.h"

/* In microseconds.  A shorter wait is the cost of the system call. */
#define REAL_SLEEP 50
#define PASSES_FOR_A_REPLY 3

/*
 * A step of background work delays the replies that come during it, which costs little while they
 * are few.  So rests grow with the number of recent requests, up to this many: 400 a second.
 */
#define RECENT MILLISECONDS(50)
#define REQUESTS_FOR_FULL_REST 20

static struct
{
	Instant passes[PASSES_FOR_A_REPLY]; /* when the last few began */
	int pass;
	double requests; /* a count that fades by a factor of e in the time RECENT */
	Instant counted_at;
} load;

void
load_init(void)
{
	memset(&load, 0, sizeof(load));
}

void
load_note_sleep(Instant from, Instant to)
{
	if (to - from >= REAL_SLEEP)
		scheduler.awaited_at = to;
}

static double
recent_requests(Instant now)
{
	return load.requests * exp((double) Min(load.counted_at - now, 0) / RECENT);
}

void
load_note_requests(int count, Instant now)
{
	load.requests = recent_requests(now) + count;
	load.counted_at = now;
}

/* A busy relay never sleeps, so a reply also counts as awaited if it took several passes. */
void
load_note_pass(Instant now)
{
	scheduler.awaited_at =
		scheduler.awaited_at == NEVER ? 0 : Max(scheduler.awaited_at, load.passes[load.pass]);
	load.passes[load.pass] = now;
	load.pass = (load.pass + 1) % PASSES_FOR_A_REPLY;
}

Instant
load_rest_after(Instant start, int rest_per_work)
{
	Instant now = clock_now();
	double busyness = fmin(recent_requests(start) / REQUESTS_FOR_FULL_REST, 1);

	return now + (int64) (busyness * rest_per_work * (double) Max(now - start, 0));
}
