/*
 * step_aside.c
 *		Lets a command have a database to itself.
 *
 * While such a command runs, its transaction has a claim on the database: the
 * relay leaves, and none starts.
 */
#include "compat.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/procarray.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "base/shared.h"
#include "worker/step_aside.h"

#define LONGEST_WAIT SECONDS(4)

/* A command that is going to fail does so within this time, and we stay. */
#define CLAIM_PATIENCE MILLISECONDS(50)

typedef struct Claim
{
	Oid oid;
	bool forced;
	SubTransactionId made_in;
	Database *database;
} Claim;

static List *claims; /* of this transaction */

static void
count_claim(Claim *claim, int sign)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (sign > 0)
		claim->database = shared_find_database(claim->oid, true);

	Database *database = claim->database;

	if (database)
	{
		database->claims += sign;
		database->claims_from_inside += claim->oid == MyDatabaseId ? sign : 0;
		database->forced_claims += claim->forced ? sign : 0;
		database->not_before = 0; /* the command may remove what kept relays from working */
		shared_wake(database->relay);
	}
	LWLockRelease(shared->lock);
	shared_wake(shared->launcher);
}

static void
withdraw_claims(SubTransactionId since)
{
	ListCell *cell;

	foreach(cell, claims)
	{
		if (((Claim *) lfirst(cell))->made_in < since)
			continue;
		count_claim(lfirst(cell), -1);
		claims = foreach_delete_current(claims, cell);
	}
}

/* Not before the transaction ends, or a relay would be started for a database that is going. */
static void
transaction_ended(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		withdraw_claims(TopSubTransactionId);
}

static void
subtransaction_ended(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *unused)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		withdraw_claims(id);
}

/* FORCE would terminate the relay, which only a superuser may do. */
static void
await_relays(const Database *database)
{
	Instant deadline = clock_now() + LONGEST_WAIT;

	while (database->relay && clock_now() < deadline)
	{
		WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 10, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

void
step_aside_claim(Oid database, bool forced)
{
	static bool registered;
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Claim *claim = palloc(sizeof(Claim));

	if (!registered)
	{
		RegisterXactCallback(transaction_ended, NULL);
		RegisterSubXactCallback(subtransaction_ended, NULL);
	}
	registered = true;
	*claim = (Claim){database, forced, GetCurrentSubTransactionId()};
	claims = lappend(claims, claim);
	MemoryContextSwitchTo(caller);
	count_claim(claim, 1);
	if (claim->forced && claim->database)
		await_relays(claim->database);
}

/*
 * The command waits five seconds for others to leave.  It gains nothing from our
 * leaving while sessions of users remain.
 */
bool
step_aside_is_due(Instant now)
{
	static Instant claimed_since = NEVER;
	const Database *database = shared_my_database();

	claimed_since = database->claims > 0 ? Min(claimed_since, now) : NEVER;
	if (database->forced_claims > 0)
		return true;
	return claimed_since <= now - CLAIM_PATIENCE &&
		   CountDBBackends(MyDatabaseId) <= 1 + database->claims_from_inside;
}

Instant
step_aside_next_look(Instant now)
{
	return shared_my_database()->claims > 0 ? now + CLAIM_PATIENCE / 2 : NEVER;
}
