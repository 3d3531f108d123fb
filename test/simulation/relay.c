/*
 * relay.c
 *		Drives the holds and the feeds as the real relay does.
 *
 * Nothing here wakes a feed that has not asked for it, so a lost wake-up ends
 * as a backlog that stays.
 */
#include "compat.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "simulation.h"

#define SAVE_INTERVAL MILLISECONDS(100)
#define PAUSE_AFTER_ERROR MILLISECONDS(100)
#define ROWS_AT_ONCE 1024

/* All that a crash loses. */
static struct
{
	MemoryContext context;
	MemoryContext scratch;
	Holds holds;
	pairingheap flights;

	/* Events that got past the holds, and wait for their commits to be durable */
	Entry passed[ROWS_AT_ONCE];
	int npassed;
	Instant route_at;

	/* How far the reader was when those before them had been routed */
	int64 routed_to;
	RangeSet settled;

	Instant save_at;
	bool save_failed;
	int idle_turns; /* since the relay last slept or sent */
} relay;

static int
compare_end(const pairingheap_node *a, const pairingheap_node *b, void *unused)
{
	Instant first = pairingheap_const_container(Flight, node, a)->ends_at;
	Instant second = pairingheap_const_container(Flight, node, b)->ends_at;

	return (first < second) - (first > second);
}

Feed *
relay_make_feed(Subscriber *subscriber)
{
	subscriber->rate_at = 0;
	return feed_create(subscriber, &subscriber->policy, &tables_of(subscriber)->state);
}

void
relay_start(void)
{
	memset(&relay, 0, sizeof(relay));
	relay.context = AllocSetContextCreate(world.context, "relay", ALLOCSET_DEFAULT_SIZES);
	relay.scratch = AllocSetContextCreate(relay.context, "step", ALLOCSET_DEFAULT_SIZES);
	relay.flights.ph_compare = compare_end;
	relay.route_at = NEVER;
	relay.routed_to = world.store->read_to;
	relay.settled = rangeset_in(relay.context);
	holds_init(&relay.holds, relay.context, world.store->read_to, &world.store->held);
	scheduler_init(relay.context, world.max_weight);
	foreach_subscriber(subscriber)
		subscriber->router = subscriber->sender = relay_make_feed(subscriber);
	world.log_changed = true;
}

void
relay_crash(bool lose_saves)
{
	MemoryContextDelete(relay.context);
	if (lose_saves)
	{
		MemoryContextDelete(world.store->context);
		world.store = store_copy(world.durable);
	}
	referee_crash();
	relay_start();
}

/* Returns the first number that was not offered. */
static int64
offer_rows(const RangeSet *numbers, int max)
{
	for (int i = 0; i < numbers->nspans; i++)
	{
		for (int64 sequence = numbers->spans[i].lo; sequence < numbers->spans[i].hi; sequence++)
		{
			const Event *event = &world.events[sequence];
			uint64 lane = key_of(event->entity);

			if (max-- == 0)
				return sequence;
			if (world.open_xids && chance(world.faults))
				transaction_end(linitial_int(world.open_xids), chance(0.7));
			if (!event->gone && holds_offer(&relay.holds, sequence, lane, event->xid))
				relay.passed[relay.npassed++] = (Entry){.event.sequence = sequence, .lane = lane};
		}
	}
	return SEQUENCE_END;
}

static void
read_log(void)
{
	RangeSet numbers = rangeset_empty();

	holds_release(&relay.holds, transaction_is_open);
	holds_wanted(&relay.holds, world.nevents, &numbers);
	world.log_changed = !rangeset_is_empty(&numbers);
	if (!world.log_changed)
		return;
	holds_advance(&relay.holds, &numbers,
				  offer_rows(&numbers, chance(world.faults * 10) ? (int) roll(5) : ROWS_AT_ONCE));
	relay.route_at = world.now + (chance(world.faults * 5) ? roll(MILLISECONDS(30)) : 0);
}

static void
route(void)
{
	for (int i = 0; i < relay.npassed; i++)
		foreach_subscriber(subscriber)
			if ((world.events[relay.passed[i].event.sequence].audience >> subscriber->index) & 1)
				feed_route(subscriber->router, &relay.passed[i], world.now);
	relay.npassed = 0;
	relay.route_at = NEVER;
	relay.routed_to = relay.holds.read_to;
	rangeset_union(&relay.settled, &relay.holds.settled);
	rangeset_clear(&relay.holds.settled);
}

bool
relay_save(void)
{
	dlist_iter iterator;

	relay.save_at = world.now + SAVE_INTERVAL;
	relay.save_failed = world.now < world.saves_fail_until;
	if (relay.save_failed)
		return false;

	dlist_foreach(iterator, &scheduler.changed)
	{
		const Feed *feed = dlist_container(Feed, journal.node, iterator.cur);
		const Subscriber *subscriber = feed->owner;

		store_apply(feed);
		if (feed != subscriber->sender)
			feed_expect_chunks(subscriber->sender);
	}
	rangeset_add_span(&world.store->held, world.store->read_to + 1, relay.routed_to + 1);
	rangeset_subtract(&world.store->held, &relay.settled);
	rangeset_clear(&relay.settled);
	world.store->read_to = relay.routed_to;
	journal_saved();
	if (chance(world.faults))
	{
		referee_audit();
		store_flush();
	}
	return true;
}

static void
send_request(Subscriber *subscriber, Request *request)
{
	int nitems = chance(world.faults) ? 1 + (int) roll(request->nitems) : request->nitems;
	Flight *flight = MemoryContextAllocZero(relay.context, offsetof(Flight, events) +
															   nitems * sizeof(flight->events[0]));
	EventRef next[4];

	for (int i = feed_peek(request, next, lengthof(next)) - 1; i >= 0; i--)
		require(next[i].sequence > 0 && next[i].sequence <= world.nevents, "peeked at no event");
	for (int i = 0; i < nitems; i++)
	{
		LaneItem *item = request->items[i].item;

		item->dropped |= !is_wanted(subscriber, item->event.sequence);
		if (!item->dropped)
			flight->events[flight->nevents++].sequence = item->event.sequence;
	}
	if (!request_launch(request, nitems, world.now))
	{
		require(flight->nevents == 0, "a request with events was not launched");
		pfree(flight);
		return;
	}
	flight->subscriber = subscriber;
	flight->request = request;
	referee_launch(flight);
	flight->ends_at = world.now + subscriber->receiver(flight, &flight->reply);
	if (flight->reply.outcome != OUTCOME_ACKNOWLEDGED && flight->reply.outcome != OUTCOME_POSTPONED)
		flight->reply.error = "an error";
	pairingheap_add(&relay.flights, &flight->node);
	relay.idle_turns = 0;
}

static bool
try_refill(Feed *feed)
{
	volatile bool done = true;

	PG_TRY();
	{
		feed_refill(feed, world.now);
	}
	PG_CATCH();
	{
		if (geterrcode() != ERRCODE_LOCK_NOT_AVAILABLE)
			PG_RE_THROW();
		MemoryContextSwitchTo(relay.scratch);
		FlushErrorState();
		done = false;
	}
	PG_END_TRY();
	return done;
}

static void
take_turn(Feed *feed)
{
	Request *request;

	/* At worst, each subscriber reads every event and replay, a few in a turn. */
	require(++relay.idle_turns < 1000 + world.nevents * world.nsubscribers,
			"a feed is due again and again, and sends nothing");
	if (!try_refill(feed))
	{
		feed_wake(feed, world.now + PAUSE_AFTER_ERROR);
		return;
	}
	while ((request = feed_take(feed, world.now)))
	{
		if (chance(world.faults))
			request_end(request, &(Reply){.outcome = OUTCOME_POSTPONED}, world.now);
		else
			send_request(feed->owner, request);
		if (chance(world.faults))
		{
			feed_wake(feed, world.now);
			break;
		}
	}
}

static Instant
next_reply_at(void)
{
	if (pairingheap_is_empty(&relay.flights))
		return NEVER;
	return pairingheap_container(Flight, node, pairingheap_first(&relay.flights))->ends_at;
}

static void
take_reply(void)
{
	Flight *flight = pairingheap_container(Flight, node, pairingheap_remove_first(&relay.flights));
	const Journal *journal = &flight->request->feed->journal;
	int ndead = list_length(journal->dead);

	request_end(flight->request, &flight->reply, world.now);
	require(list_length(journal->dead) <= ndead + 1, "one reply made several dead letters");
	referee_reply(flight, list_length(journal->dead) > ndead ? llast(journal->dead) : NULL);
	pfree(flight);
}

static Instant
next_save_at(void)
{
	if (scheduler.needs_saving && !relay.save_failed)
		return world.now;
	if (scheduler.needs_saving || !dlist_is_empty(&scheduler.changed) ||
		!rangeset_is_empty(&relay.settled))
		return relay.save_at;
	return NEVER;
}

/* Does one round of what is due, and returns when there will be more. */
static Instant
step(void)
{
	MemoryContext outer = MemoryContextSwitchTo(relay.scratch);
	Feed *feed;

	CHECK_FOR_INTERRUPTS();
	while (next_reply_at() <= world.now)
		take_reply();
	if (world.log_changed && relay.route_at == NEVER)
		read_log();
	if (relay.route_at <= world.now)
		route();
	if ((feed = scheduler_due_feed(world.now)))
		take_turn(feed);
	referee_weigh();
	if (next_save_at() <= world.now)
		relay_save();
	MemoryContextSwitchTo(outer);
	MemoryContextReset(relay.scratch);

	if (world.log_changed && relay.route_at == NEVER)
		return world.now;
	return Min(Min(next_reply_at(), next_save_at()), Min(scheduler_next_wake(), relay.route_at));
}

/* Returns whether the relay has nothing left to wake for. */
static bool
run_until(Instant end)
{
	for (;;)
	{
		Instant next = step();

		if (next > world.now)
			relay.idle_turns = 0;
		if (next > end)
			return next == NEVER;
		world.now = Max(world.now, next);

		/* Timers fire late, and the relay is interrupted with work still due. */
		if (chance(world.faults))
			world.now += roll(MILLISECONDS(5));
		if (world.now > end)
			return false;
	}
}

void
relay_run(int64 duration)
{
	Instant end = world.now + duration;

	run_until(end);
	world.now = Max(world.now, end);
}

/* Runs until all is quiet, when nothing may be owed. */
void
relay_finish(void)
{
	require(run_until(world.now + SECONDS(SECS_PER_DAY)), "the relay never comes to rest");
	require(rangeset_is_empty(&world.store->held), "numbers stay held");
	referee_finish();
}
