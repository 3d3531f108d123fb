/*
 * world.c
 *		The clock, the dice, and the application with its events and transactions.
 */
#include "compat.h"

#include "access/transam.h"

#include "base/shared.h"
#include "simulation.h"

/* Odd, so that multiplying scatters the entities and can be undone. */
#define SCATTER UINT64CONST(0x9e3779b97f4a7c15)
#define GATHER UINT64CONST(0xf1de83e19937733d)

World world;

/* All of it is allocated below the current context.  Sockets and bytes have defaults. */
void
world_begin(int64 seed, Limits most)
{
	most.sockets = most.sockets ? most.sockets : 4096;
	most.body_bytes = most.body_bytes ? most.body_bytes : 64 * MEGABYTE;
	world = (World){
		.context = CurrentMemoryContext,
		.most = most,
		.dice = seed,
		.now = SECONDS(1000),
		.events = palloc0((most.events + 1) * sizeof(Event)),
		.last_of = palloc0(most.entities * sizeof(int)),
		.last_xid = FirstNormalTransactionId,
		.subscribers = palloc0(most.subscribers * sizeof(SimSubscriber)),
	};
	world.store = store_copy(&(Store){.unswept = rangeset_span(0, SEQUENCE_END)});
	relay_start();
}

Instant
clock_now(void)
{
	return world.now;
}

Instant
clock_next_poll(Instant since, Instant now)
{
	return now + MILLISECONDS(1);
}

void
spend(int64 nanoseconds)
{
	if (!world.work_takes_time)
		return;
	world.nanoseconds += nanoseconds;
	world.now += world.nanoseconds / 1000;
	world.nanoseconds %= 1000;
}

/* From 0 to sides - 1.  SplitMix64, so that a seed means the same on every version. */
int64
roll(int64 sides)
{
	uint64 bits = (world.dice += SCATTER);

	bits = (bits ^ (bits >> 30)) * UINT64CONST(0xbf58476d1ce4e5b9);
	bits = (bits ^ (bits >> 27)) * UINT64CONST(0x94d049bb133111eb);
	return (int64) ((bits ^ (bits >> 31)) % sides);
}

bool
chance(double probability)
{
	return probability > 0 && (double) roll(1000000) < probability * 1000000;
}

uint64
key_of(int entity)
{
	return entity * SCATTER;
}

int
entity_of(uint64 key)
{
	return (int) (key * GATHER);
}

Database *
shared_my_database(void)
{
	static Database database;

	return &database;
}

/* A transaction with events or changes has ended. */
void
announce(void)
{
	pg_atomic_write_u32(&shared_my_database()->has_news, 1);
	world.latch = true;
}

/* Now and then a commit is visible before it is on disk. */
static Instant
choose_durable_time(void)
{
	return world.now + (chance(world.faults * 5) ? roll(MILLISECONDS(30)) : 0);
}

TransactionId
application_begin(void)
{
	world.open_xids = lappend_int(world.open_xids, (int) ++world.last_xid);
	return world.last_xid;
}

void
application_end(TransactionId xid, bool commit)
{
	Instant durable_at = choose_durable_time();

	/* First, since new options apply to the events that commit with them. */
	operator_end_transaction(xid, commit);
	for (Event *event = &world.events[1]; event <= &world.events[world.nevents]; event++)
	{
		if (event->xid != xid)
			continue;
		event->xid = InvalidTransactionId;
		event->gone |= !commit;
		event->durable_at = durable_at;
	}
	world.open_xids = list_delete_int(world.open_xids, (int) xid);
	announce();
}

/* With an invalid xid, the event commits at once. */
int64
emit(Event event)
{
	int sequence = ++world.nevents;

	require(sequence <= world.most.events && event.entity < world.most.entities,
			"the world is too small");
	event.previous = world.last_of[event.entity];
	event.emitted_at = world.now;
	event.durable_at = choose_durable_time();
	world.events[sequence] = event;
	world.last_of[event.entity] = sequence;
	if (!event.xid)
		announce();
	return sequence;
}

/* Is it committed, and still in the log? */
bool
is_retained(int64 sequence)
{
	const Event *event = &world.events[sequence];

	return !event->gone && !event->xid && !rangeset_contains(&world.store->expired, sequence);
}

/* As outbox_subscribe() has it. */
Policy
default_policy(void)
{
	static const int64 steps[] = {MILLISECONDS(100), SECONDS(1),   SECONDS(5),
								  SECONDS(30),		 SECONDS(120), SECONDS(300)};

	return (Policy){.batch_size = 1,
					.max_in_flight = 256,
					.timeout = SECONDS(15),
					.steps = steps,
					.nsteps = lengthof(steps)};
}
