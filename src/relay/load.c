/*
 * load.c
 *		Measures how busy the relay is.
 *
 * The scheduler allows more requests in flight only if the relay has had time to spare, since
 * they would otherwise only cost sockets.  Background work rests while the relay is sending.
 */
#include "compat.h"

#include "relay/load.h"
#include "scheduler/feed.h"

/* In microseconds.  A shorter wait is the cost of the system call. */
#define REAL_SLEEP 50
#define PASSES_FOR_A_REPLY 3

/* The relay counts as sending for this long after it started a request. */
#define SENDING_FOR MILLISECONDS(50)

static struct
{
	Instant passes[PASSES_FOR_A_REPLY]; /* when the last few began */
	int pass;
	Instant sending_until;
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

void
load_note_request(Instant now)
{
	load.sending_until = now + SENDING_FOR;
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

	return start < load.sending_until ? now + rest_per_work * Max(now - start, 0) : now;
}
