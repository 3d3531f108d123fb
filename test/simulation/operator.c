/*
 * operator.c
 *		What people do to a running relay.  Each change is made on an empty
 *		journal, first in the store and then in the feed; or not at all, while
 *		saves fail.
 */
#include "compat.h"

#include "simulation.h"

static void
remove_everywhere(Subscriber *subscriber, int64 sequence)
{
	Tables *tables = tables_of(subscriber);
	LaneRows *rows = &tables->lanes[world.events[sequence].entity];
	Debt *debt = &subscriber->debts[sequence];
	ChunkEdit edit = {0};

	edit.removed = rangeset_empty();
	rangeset_add(&edit.removed, sequence);
	for (int i = list_length(tables->chunks) - 1; i >= 0; i--)
	{
		edit.id = ((Chunk *) list_nth(tables->chunks, i))->id;
		store_edit_chunk(subscriber, &edit);
	}
	for (int place = 0; place < rows->capacity; place++)
	{
		if (rows->places[place] != sequence)
			continue;
		rows->places[place] = 0;
		rows->nparked--;
	}
	if (rows->exists && rows->lane.failure.sequence == sequence)
	{
		rows->lane.failure.attempts = rows->lane.failure.strikes = 0;
		rows->lane.due_at = world.now;
	}
	feed_drop(subscriber->sender, &edit.removed, world.now);

	debt->owed = debt->refusals = 0;
	debt->not_before = 0;
	debt->skips++;
}

void
operator_skip(Subscriber *subscriber, int64 sequence)
{
	if (!relay_save() || !store_has_read(sequence))
		return;
	remove_everywhere(subscriber, sequence);
	store_flush();
}

void
operator_erase(int64 sequence)
{
	if (!relay_save() || world.events[sequence].xid)
		return;
	world.events[sequence].gone = true;
	foreach_subscriber(subscriber)
		remove_everywhere(subscriber, sequence);
	store_flush();
}

void
operator_retry(Subscriber *subscriber, const RangeSet *numbers)
{
	Tables *tables = tables_of(subscriber);

	if (!relay_save())
		return;
	for (LaneRows *rows = tables->lanes; rows < tables->lanes + world.nentities; rows++)
		if (rows->exists && rangeset_contains(numbers, rows->lane.failure.sequence))
			rows->lane.due_at = world.now;
	feed_retry_now(subscriber->sender, numbers, world.now);
	store_flush();

	for (int sequence = 1; sequence <= world.nevents; sequence++)
		if (rangeset_contains(numbers, sequence))
			subscriber->debts[sequence].not_before = 0;
	subscriber->retry_after_until = 0;
}

/* Only what has been routed: an event that is still held would jump its queue. */
void
operator_replay(Subscriber *subscriber, int64 lo, int64 hi)
{
	ChunkEdit edit = {0};

	if (!relay_save())
		return;
	edit.added = rangeset_empty();
	for (int64 sequence = lo; sequence < hi; sequence++)
	{
		if (!store_has_read(sequence))
			continue;
		rangeset_add(&edit.added, sequence);
		subscriber->debts[sequence].owed++;
	}
	edit.id = feed_reserve_chunk(subscriber->router);
	store_edit_chunk(subscriber, &edit);
	feed_expect_chunks(subscriber->sender);
	store_flush();
}

/* Also enables a subscriber that is gone. */
void
operator_change(Subscriber *subscriber, const Policy *policy)
{
	if (!relay_save())
		return;
	subscriber->policy = subscriber->router->policy = subscriber->sender->policy = *policy;
	subscriber->gone = subscriber->sender->disabled = tables_of(subscriber)->state.disabled = false;
	subscriber->rate_at = 0;
	feed_wake(subscriber->sender, world.now);
	store_flush();
}

/* Takes the next step in giving the sending to another relay, or in taking it back. */
void
operator_hand_over(Subscriber *subscriber)
{
	bool shared = subscriber->router != subscriber->sender;

	subscriber->sender->suspended = true;
	if (subscriber->in_flight > 0 || !relay_save())
		return;

	feed_destroy(subscriber->router);
	if (shared)
		feed_destroy(subscriber->sender);
	subscriber->router = subscriber->sender = relay_make_feed(subscriber);
	if (!shared)
	{
		subscriber->router->suspended = true;
		subscriber->sender = relay_make_feed(subscriber);
	}
}
