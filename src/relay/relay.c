/*
 * relay.c
 *		The relay's main loop: read, apply changes, route, send, store, wait.
 *
 * An assistant runs the same loop, but only sends and stores.
 */
#include "compat.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "clock.h"
#include "reader/fence.h"
#include "reader/reader.h"
#include "relay/apply.h"
#include "relay/budget.h"
#include "relay/checkpoint.h"
#include "relay/delivery.h"
#include "relay/gauge.h"
#include "relay/housekeeping.h"
#include "relay/lending.h"
#include "relay/routing.h"
#include "relay/tenure.h"
#include "relay/worker.h"
#include "store/transaction.h"

/* Lanes of all subscribers together, in items: some 16 MB. */
#define LANE_MEMORY 320000

#define FAILING_AFTER SECONDS(1)

static struct
{
	Loan *loan; /* if we are an assistant */
	Instant failing_since;
	bool may_send;
	Fence gate; /* what earlier relays routed may not be on the standbys of today */
} relay = {.failing_since = NEVER};

PGDLLEXPORT void outbox_relay_main(Datum database);

static void
reload_settings(Instant now)
{
	ConfigReloadPending = false;
	ProcessConfigFile(PGC_SIGHUP);
	fence_raise(&relay.gate, InvalidXLogRecPtr, now);
	housekeeping_notice_progress(true);
}

static void
find_work(void *unused)
{
	/* News from before this is of an extension that we are about to see. */
	if (!relay.loan)
		pg_atomic_exchange_u32(&shared_my_database()->has_news, 0);

	const Catalog *catalog = transaction_need();

	worker_report(catalog && !catalog_is_ours(catalog) ? PROBLEM_VERSION : PROBLEM_NONE);
	if (!catalog)
		worker_exit(false, NEVER);
	if (!catalog_is_ours(catalog))
	{
		ereport(LOG,
				errmsg("outbox library %s cannot serve installed version %s", OUTBOX_VERSION,
					   catalog->version),
				errdetail("Events are kept, but none is sent."),
				errhint("Restart the server to load the newest library, then run ALTER EXTENSION "
						"outbox UPDATE."));
		worker_exit(true, clock_now() + SECONDS(60));
	}

	if (relay.loan)
		roster_load(relay.loan->subscribers, relay.loan->nsubscribers);
	else
		reader_load(catalog->origin);
	transaction_end();
}

/* Returns whether the roster is fit to send by. */
static bool
take_in(Instant now)
{
	if (relay.loan)
	{
		lending_take_news(relay.loan);
		return true;
	}

	reader_scan(now);

	Applied applied = apply_changes(now);

	if (applied == APPLIED_ALL)
		reader_route(routing_route, roster_is_sending(), now);
	return applied != APPLY_FAILED;
}

static void
serve(Instant now, Phase phase)
{
	bool healthy = !checkpoint_is_failing() && take_in(now);

	relay.may_send = healthy && fence_is_down(&relay.gate, now);
	if (relay.may_send && delivery_take_turns(now, phase == PHASE_WINDING_DOWN) > 0)
		tenure_note_work(now);
	transaction_end();

	relay.failing_since = healthy ? NEVER : Min(relay.failing_since, now);
	if (relay.failing_since < now - FAILING_AFTER)
		worker_report(PROBLEM_STORE);
	else if (fence_is_stuck(&relay.gate, now) || reader_awaits_standby(now))
		worker_report(PROBLEM_STANDBY);
	else if (reader_awaits_emit(now))
		worker_report(PROBLEM_HORIZON);
	else
		worker_report(PROBLEM_NONE);
}

static void
store(Instant now, Phase phase)
{
	pg_atomic_uint32 *hurry = &shared_my_database()->hurry;
	bool urgent = pg_atomic_read_u32(hurry) || lending_is_active() || phase != PHASE_SERVING;

	if (checkpoint_tend(now, urgent) && !relay.loan)
	{
		pg_atomic_write_u32(hurry, 0);
		tenure_note_work(now);
	}
	if (relay.loan)
	{
		if (phase == PHASE_YIELDING)
			lending_give_back(relay.loan);
		return;
	}
	lending_tend(now, phase == PHASE_SERVING);
	if (phase_starts_requests(phase) && relay.failing_since == NEVER)
		housekeeping_tend(now);
}

/* When there will be work for a relay, if no news comes. */
static Instant
next_work(Instant now)
{
	Instant at = relay.may_send ? scheduler_next_wake() : fence_next_look(&relay.gate, now);

	if (relay.loan || checkpoint_is_failing())
		return at;
	if (relay.failing_since != NEVER)
		return apply_next_wake();
	return Min(Min(at, reader_next_wake(now)), Min(apply_next_wake(), housekeeping_next_wake()));
}

/* What is too dear to do on every pass. */
static void
look_around(Instant now)
{
	tenure_review(now);

	/* A relay that is busy enough never waits, which is where this is usually noticed. */
	if (!PostmasterIsAlive())
		proc_exit(1);

	/* Without this, autovacuum would never learn of our writes. */
	pgstat_report_stat(false);
	pgstat_report_activity(budget_in_flight() > 0 ? STATE_RUNNING : STATE_IDLE,
						   relay.loan ? "assisting with deliveries" : "relaying events");
}

static Instant
begin_pass(MemoryContext pass)
{
	MemoryContextSwitchTo(pass);
	MemoryContextReset(pass);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();

	Instant now = clock_now();

	if (worker_needs_reload())
		reload_settings(now);
	return now;
}

/* A user may have locked our tables. */
static void
start_patiently(MemoryContext pass)
{
	for (;;)
	{
		if (tenure_phase(begin_pass(pass)) != PHASE_SERVING)
			worker_exit(true, 0);
		if (transaction_try(find_work, NULL, "start"))
			return;
		worker_report(PROBLEM_STORE);
		delivery_await(clock_now() + RETRY_AFTER_ERROR);
	}
}

void
outbox_relay_main(Datum database)
{
	relay.loan = worker_begin(DatumGetObjectId(database));
	tenure_begin(relay.loan, clock_now());
	fence_raise(&relay.gate, InvalidXLogRecPtr, clock_now());

	MemoryContext pass =
		AllocSetContextCreate(TopMemoryContext, "outbox pass", ALLOCSET_DEFAULT_SIZES);

	scheduler_init(AllocSetContextCreate(TopMemoryContext, "outbox lanes", ALLOCSET_DEFAULT_SIZES),
				   LANE_MEMORY);
	roster_init();
	apply_init();
	delivery_init();
	start_patiently(pass);

	for (;;)
	{
		Instant now = begin_pass(pass);

		if (gauge_measure(now))
			look_around(now);

		Phase phase = tenure_phase(now);

		if (phase_starts_requests(phase))
			serve(now, phase);
		store(now, phase);

		Instant work_at = next_work(now);

		if (tenure_is_over(now, phase, work_at, relay.failing_since != NEVER || relay.gate.raised))
		{
			checkpoint_finish();
			worker_exit(true,
						phase == PHASE_SERVING && !checkpoint_is_failing() ? next_work(now) : 0);
		}
		delivery_await(Min(tenure_next_look(now, phase, work_at),
						   Min(checkpoint_next_wake(), lending_next_wake())));
	}
}
