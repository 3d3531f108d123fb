/*
 * worker.c
 *		Makes sure that a database has one relay at a time, and a loan one assistant.
 */
#include "compat.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "emit/horizon.h"
#include "relay/worker.h"
#include "store/session.h"

#define FIRST_RESTART_DELAY MILLISECONDS(100)
#define LONGEST_RESTART_DELAY SECONDS(10)

/* What a worker is told when it is registered. */
typedef struct Briefing
{
	int loan; /* its index, or -1 */
	uint32 reloads;
} Briefing;

static uint32 reloads_heard;
static Database *database;
static Loan *loan;
static TimestampTz started_at;

BackgroundWorkerHandle *
worker_start(Oid oid, const Loan *offered)
{
	BackgroundWorker worker = {
		.bgw_type = "outbox relay",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "outbox",
		.bgw_function_name = "outbox_relay_main",
		.bgw_main_arg = ObjectIdGetDatum(oid),
		.bgw_notify_pid = MyProcPid,
	};
	Briefing briefing = {offered ? (int) (offered - shared->loans) : -1, shared->reloads};
	BackgroundWorkerHandle *handle;

	snprintf(worker.bgw_name, BGW_MAXLEN, "outbox relay %s database %u",
			 offered ? "assisting in" : "for", oid);
	memcpy(worker.bgw_extra, &briefing, sizeof(briefing));

	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	bool registered = RegisterDynamicBackgroundWorker(&worker, &handle);

	MemoryContextSwitchTo(caller);
	return registered ? handle : NULL;
}

static void
release_database(int code)
{
	for (int i = 0; i < max_worker_processes; i++)
	{
		Loan *lent = &shared->loans[i];

		if (lent->state == LOAN_FREE || lent->database != database->oid)
			continue;
		if (lent->state != LOAN_TAKEN)
			lent->state = LOAN_FREE;
		lent->orphaned = true;
		shared_wake(lent->assistant);
	}

	TimestampTz now = GetCurrentTimestamp();

	if (code == 0 || now - started_at > 2 * LONGEST_RESTART_DELAY)
		database->deaths = 0;
	if (code != 0)
	{
		database->not_before =
			now + Min(FIRST_RESTART_DELAY << Min(database->deaths, 10), LONGEST_RESTART_DELAY);
		database->deaths++;
	}
	if (database->deaths > 2)
		database->problem = PROBLEM_STORE;
	database->relay = NULL;
}

/* Registered before we connect, and so runs when we no longer count as connected. */
static void
release(int code, Datum unused)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (loan)
	{
		loan->assistant = NULL;
		loan->state = loan->orphaned ? LOAN_FREE : LOAN_RETURNED;
		shared_wake(database->relay);
	}
	else
		release_database(code);
	LWLockRelease(shared->lock);
	shared_wake(shared->launcher);
}

static bool
claim(Oid oid, int index)
{
	database = shared_find_database(oid, false);
	if (!database || database->claims > 0)
		return false;
	if (index >= 0)
	{
		loan = &shared->loans[index];
		if (loan->state != LOAN_OFFERED || loan->database != oid)
			return false;
		loan->state = LOAN_TAKEN;
		loan->assistant = MyProc;
		return true;
	}
	if (database->relay || shared_count_assistants(oid) > 0)
		return false;

	/* Unless we say otherwise on leaving, we are needed again. */
	database->relay = MyProc;
	database->wake_at = 0;
	return true;
}

/* lock_timeout arrives as this signal.  So does pg_cancel_backend(), which we ignore. */
static void
on_cancel(SIGNAL_ARGS)
{
	if (get_timeout_indicator(LOCK_TIMEOUT, false))
		StatementCancelHandler(postgres_signal_arg);
}

/* A timeout that fired just as its lock was granted must not strike outside the transaction. */
static void
forget_cancel(XactEvent event, void *unused)
{
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT)
		return;
	get_timeout_indicator(LOCK_TIMEOUT, true);
	QueryCancelPending = false;
}

Loan *
worker_begin(Oid oid)
{
	Briefing briefing;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die); /* connecting can wait for a lock without end */
	pqsignal(SIGINT, on_cancel);
	BackgroundWorkerUnblockSignals();

	memcpy(&briefing, MyBgworkerEntry->bgw_extra, sizeof(briefing));
	reloads_heard = briefing.reloads;
	started_at = GetCurrentTimestamp();
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);

	bool claimed = claim(oid, briefing.loan);

	LWLockRelease(shared->lock);
	if (!claimed)
		proc_exit(0);
	on_shmem_exit(release, 0);

	BackgroundWorkerInitializeConnectionByOid(oid, InvalidOid, 0);
	session_prepare();
	RegisterXactCallback(forget_cancel, NULL);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	return loan;
}

/*
 * The server discards a SIGHUP that comes between a worker's fork and its main function, so the
 * launcher passes each one on.  Reloading at every start instead would apply changes to the
 * configuration files that nobody has asked for yet.
 */
bool
worker_needs_reload(void)
{
	uint32 reloads = shared->reloads;

	if (reloads != reloads_heard)
		ConfigReloadPending = true;
	reloads_heard = reloads;
	return ConfigReloadPending;
}

void
worker_report(Problem problem)
{
	if (loan)
		return;
	if (problem == PROBLEM_STANDBY && database->problem != problem)
		ereport(LOG, errmsg("outbox relay is waiting for a synchronous standby"),
				errdetail("An event is sent only once the standby has it."),
				errhint("See synchronous_standby_names and pg_stat_replication."));
	if (problem == PROBLEM_HORIZON && database->problem != problem)
		ereport(LOG, errmsg("outbox relay is waiting for an emit in process %d", horizon_holder()),
				errdetail("No later event is sent until that call ends."),
				errhint("See what it waits for in pg_stat_activity."));
	database->problem = problem;
}

/* wake_at is when a relay is next needed, unless there is news before. */
void
worker_exit(bool installed, Instant wake_at)
{
	/* The launcher may have noticed either already, and we are about to overwrite its answer. */
	if (installed && (worker_needs_reload() || clock_has_stepped()))
		wake_at = 0;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (!loan)
	{
		database->installed = installed;
		database->wake_at = wake_at;

		/* Or each event would start a relay, only for it to say the same again. */
		if (database->problem == PROBLEM_VERSION)
			database->not_before = wake_at;
	}
	LWLockRelease(shared->lock);
	proc_exit(0);
}
