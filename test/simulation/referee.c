/*
 * referee.c
 *		Checks the promises, from what a receiver and the tables would show.
 */
#include "compat.h"

#include "simulation.h"

/* A rate limit may make up for timers that fired this late. */
#define RATE_TOLERANCE MILLISECONDS(10)

/* The most that a lane with one event weighs, and the least that a feed may keep. */
#define HEAVIEST_LANE 13
#define SMALLEST_SHARE 32

static bool
is_earlier_in(const Flight *flight, int position, int64 sequence)
{
	for (int i = position - 1; i >= 0; i--)
		if (flight->events[i].sequence == sequence)
			return true;
	return false;
}

static void
check_order(const Flight *flight, int position)
{
	const Subscriber *subscriber = flight->subscriber;
	int sequence = (int) flight->events[position].sequence;

	if (subscriber->debts[sequence].passed || subscriber->debts[sequence].skips > 0)
		return;
	for (int before = world.events[sequence].previous; before;
		 before = world.events[before].previous)
	{
		if (!is_wanted(subscriber, before) || subscriber->debts[before].skips > 0)
			continue;
		require(subscriber->debts[before].passed || is_earlier_in(flight, position, before),
				"event %d overtakes event %d", sequence, before);
		return;
	}
}

static void
check_pace(Subscriber *subscriber, int nevents)
{
	const Policy *policy = &subscriber->policy;

	require(!policy->paused && !subscriber->gone, "a request to a paused or disabled subscriber");
	require(subscriber->in_flight < policy->max_in_flight, "max_in_flight is exceeded");
	require(nevents > 0 && nevents <= policy->batch_size, "a batch of %d", nevents);
	require(world.now >= subscriber->retry_after_until, "Retry-After is not kept");
	if (policy->rate_limit > 0)
	{
		require(world.now >= subscriber->rate_at - RATE_TOLERANCE, "rate_limit is exceeded");
		subscriber->rate_at =
			Max(subscriber->rate_at, world.now) + (int64) (USECS_PER_SEC / policy->rate_limit);
	}
}

void
referee_launch(Flight *flight)
{
	Subscriber *subscriber = flight->subscriber;

	check_pace(subscriber, flight->nevents);
	for (int i = 0; i < flight->nevents; i++)
	{
		int sequence = (int) flight->events[i].sequence;
		const Debt *debt = &subscriber->debts[sequence];

		require(!world.events[sequence].xid, "event %d is sent before its commit", sequence);
		require(debt->owed > 0, "event %d is sent, and is not owed", sequence);
		require(!subscriber->busy[world.events[sequence].entity],
				"event %d is sent while its entity has a request in flight", sequence);
		require(world.now >= debt->not_before, "event %d is retried too soon", sequence);
		check_order(flight, i);
		flight->events[i].skips = debt->skips;
	}
	for (int i = 0; i < flight->nevents; i++)
		subscriber->busy[world.events[flight->events[i].sequence].entity] = true;

	if (subscriber->requests++ > 0)
		subscriber->longest_gap = Max(subscriber->longest_gap, world.now - subscriber->last_start);
	subscriber->last_start = world.now;
	subscriber->in_flight++;
	world.events_in_flight += flight->nevents;
	world.peak_in_flight = Max(world.peak_in_flight, world.events_in_flight);
}

static void
pay(Debt *debt)
{
	require(debt->owed-- > 0, "an event is sent twice in one batch");
	debt->passed = true;
	debt->refusals = 0;
}

/* The event was alone in a request that failed. */
static void
judge_failure(Subscriber *subscriber, Debt *debt, Outcome outcome, bool dead)
{
	const Policy *policy = &subscriber->policy;
	bool refused = outcome == OUTCOME_REFUSED;

	debt->failures += refused || outcome == OUTCOME_UNAVAILABLE;
	debt->refusals += refused;
	if (dead)
	{
		require(policy->max_attempts > 0 && debt->failures >= policy->max_attempts,
				"a dead letter after %d attempts", debt->failures);
		require(refused || (outcome == OUTCOME_UNAVAILABLE &&
							subscriber->answers > debt->silent_at_answer),
				"a dead letter, though the receiver has answered nobody");
		debt->dead = true;
		pay(debt);
	}
	else if (refused)
	{
		require(policy->max_attempts == 0 || debt->refusals < policy->max_attempts,
				"no dead letter after %d refusals", debt->refusals);
		debt->not_before = world.now + policy->steps[Min(debt->refusals, policy->nsteps) - 1];
	}
	else if (outcome == OUTCOME_UNAVAILABLE)
		debt->silent_at_answer = subscriber->answers;
}

/* dead is the dead letter that the reply made, if any. */
void
referee_reply(const Flight *flight, const Failure *dead)
{
	Subscriber *subscriber = flight->subscriber;
	Outcome outcome = flight->reply.outcome;
	bool acknowledged = outcome == OUTCOME_ACKNOWLEDGED;

	subscriber->in_flight--;
	world.events_in_flight -= flight->nevents;
	subscriber->gone |= outcome == OUTCOME_GONE;
	subscriber->answers += acknowledged || outcome == OUTCOME_REFUSED || outcome == OUTCOME_GONE;
	if (flight->reply.retry_after > 0)
		subscriber->retry_after_until =
			Max(subscriber->retry_after_until, world.now + flight->reply.retry_after);
	require(!dead || (!acknowledged && flight->nevents == 1 &&
					  dead->sequence == flight->events[0].sequence),
			"a dead letter that did not fail by itself");

	for (int i = 0; i < flight->nevents; i++)
	{
		int64 sequence = flight->events[i].sequence;
		Debt *debt = &subscriber->debts[sequence];

		subscriber->busy[world.events[sequence].entity] = false;
		if (debt->skips != flight->events[i].skips)
			require(!dead, "a skipped event becomes a dead letter");
		else if (acknowledged)
		{
			pay(debt);
			debt->acknowledged_at = world.now;
			subscriber->acknowledged++;
		}
		else if (flight->nevents == 1)
			judge_failure(subscriber, debt, outcome, dead != NULL);
	}
}

/* Memory may depend on the options, and never on the backlog. */
void
referee_weigh(void)
{
	int allowed = 3 * Max(world.max_weight, SMALLEST_SHARE * world.nsubscribers) +
				  world.peak_in_flight * HEAVIEST_LANE;

	require(scheduler.weight <= allowed, "a weight of %d, with a max_weight of %d",
			scheduler.weight, world.max_weight);
	world.peak_weight = Max(world.peak_weight, scheduler.weight);
}

/* On an empty journal the store has just what is owed, so a crash now would repeat nothing. */
void
referee_audit(void)
{
	foreach_subscriber(subscriber)
	{
		int *copies = store_count_copies(subscriber);

		for (int sequence = 1; sequence <= world.nevents; sequence++)
			require(!is_wanted(subscriber, sequence) ||
						copies[sequence] == subscriber->debts[sequence].owed,
					"event %d is owed %d times and stored %d times", sequence,
					subscriber->debts[sequence].owed, copies[sequence]);
		pfree(copies);
	}
}

/* What was done since the save that the store is back at may be done again. */
void
referee_crash(void)
{
	world.events_in_flight = 0;
	foreach_subscriber(subscriber)
	{
		int *copies = store_count_copies(subscriber);

		for (int sequence = 1; sequence <= world.nevents; sequence++)
		{
			Debt *debt = &subscriber->debts[sequence];

			require(!is_wanted(subscriber, sequence) || copies[sequence] >= debt->owed,
					"a crash loses event %d", sequence);
			debt->owed = copies[sequence];
			debt->refusals = 0;
			debt->not_before = 0;
		}
		pfree(copies);
		memset(subscriber->busy, 0, world.nentities * sizeof(bool));
		subscriber->in_flight = 0;
		subscriber->gone = tables_of(subscriber)->state.disabled;
		subscriber->retry_after_until =
			Min(subscriber->retry_after_until, tables_of(subscriber)->state.retry_after_until);
	}
}

void
referee_finish(void)
{
	referee_audit();
	foreach_subscriber(subscriber)
	{
		const Tables *tables = tables_of(subscriber);

		for (int sequence = 1; sequence <= world.nevents; sequence++)
			require(!is_wanted(subscriber, sequence) || subscriber->debts[sequence].owed == 0,
					"the relay sleeps, and event %d is still owed", sequence);
		require(tables->chunks == NIL && tables->state.nlanes == 0, "the store is not empty");
		require(subscriber->sender->nevicted == 0, "a feed counts lanes that the store lacks");
	}
	require(scheduler.weight == 0 && scheduler.nbusy == 0, "lanes stay in memory");
}
