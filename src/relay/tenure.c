/*
 * tenure.c
 *		A relay leaves when it is idle, when another database wants its worker slot,
 *		or when it is told to.  Only in the last case does it cut requests short.
 */
#include "compat.h"

#include "postmaster/interrupt.h"

#include "reader/reader.h"
#include "relay/budget.h"
#include "relay/delivery.h"
#include "relay/gauge.h"
#include "relay/lending.h"
#include "relay/step_aside.h"
#include "relay/tenure.h"
#include "settings.h"

/* How long requests in flight get to end when we must stop: for a shutdown, or for a command. */
#define SHUTDOWN_GRACE SECONDS(2)
#define GRACE SECONDS(1)

/* We give up our worker slot after this long without work ... */
#define LINGER SECONDS(8)
#define ASSISTANT_LINGER MILLISECONDS(500)

/* ... or, if another database is waiting for it, after this long in any case. */
#define TURN SECONDS(1)
#define SOON MILLISECONDS(100)

static struct
{
	Loan *loan;
	Instant started_at;
	Instant active_at;
	Instant yielding_since;
	Instant stop_by;
	bool clock_stepped;
} tenure = {.yielding_since = NEVER, .stop_by = NEVER};

void
tenure_begin(Loan *loan, Instant now)
{
	tenure.loan = loan;
	tenure.started_at = tenure.active_at = now;
}

/* An assistant is worth its slot only while it has plenty, which tenure_review() judges. */
void
tenure_note_work(Instant now)
{
	if (!tenure.loan)
		tenure.active_at = now;
}

/* An assistant that is leaving starts nothing, so it must have no request that might hang. */
void
tenure_review(Instant now)
{
	if (tenure.loan && !gauge_is_light())
		tenure.active_at = now;
	else if (tenure.loan && now > tenure.active_at + ASSISTANT_LINGER && budget_in_flight() == 0)
		tenure.loan->recalled = true;
	tenure.clock_stepped = clock_has_stepped();
}

static bool
must_stop(Instant now)
{
	return ShutdownRequestPending || !settings.enabled || (tenure.loan && tenure.loan->orphaned) ||
		   step_aside_is_due(now);
}

/* To cut a request short would repeat it, and a slow receiver might never get to answer. */
static bool
awaits_slow_request(Instant now)
{
	static Instant looked_at;
	static bool awaits;

	if (now < looked_at + SOON)
		return awaits;

	List *subscribers = roster_list();
	ListCell *cell;

	looked_at = now;
	awaits = false;
	foreach(cell, subscribers)
		awaits |= delivery_oldest(lfirst(cell)) <= Min(tenure.yielding_since, now - SLOW_REQUEST);
	return awaits;
}

Phase
tenure_phase(Instant now)
{
	if (tenure.stop_by == NEVER && must_stop(now))
		tenure.stop_by = now + (ShutdownRequestPending ? SHUTDOWN_GRACE : GRACE);
	if (tenure.stop_by != NEVER)
		return PHASE_STOPPING;
	if (tenure.loan)
		return tenure.loan->recalled ? PHASE_YIELDING : PHASE_SERVING;

	/* Stored times are wall-clock times, so after a step start again from them. */
	bool should_yield =
		(shared->slots_wanted && now > tenure.started_at + TURN) || tenure.clock_stepped;

	tenure.yielding_since = should_yield ? Min(tenure.yielding_since, now) : NEVER;
	if (!should_yield)
		return PHASE_SERVING;
	return awaits_slow_request(now) ? PHASE_WINDING_DOWN : PHASE_YIELDING;
}

bool
tenure_is_over(Instant now, Phase phase, Instant work_at, bool blocked)
{
	if (phase == PHASE_STOPPING && now >= tenure.stop_by)
		return true;
	if (budget_in_flight() > 0 || lending_is_active())
		return false;
	if (phase != PHASE_SERVING)
		return true;
	if (tenure.loan || blocked)
		return false;
	if (shared->slots_wanted)
		return work_at > now + SOON;
	return now > tenure.active_at + LINGER && work_at > now + LINGER / 2 && !reader_is_holding();
}

Instant
tenure_next_look(Instant now, Phase phase, Instant work_at)
{
	Instant until = Min(step_aside_next_look(now), tenure.stop_by);

	if (phase_starts_requests(phase))
		until = Min(until, work_at);
	if (phase != PHASE_SERVING)
		return Min(until, now + SOON);

	Instant idle_at = tenure.active_at + (tenure.loan ? ASSISTANT_LINGER : LINGER) + 1;

	return Min(until, idle_at > now && !shared->slots_wanted ? idle_at : now + TURN);
}
