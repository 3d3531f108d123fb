/*
 * roster.c
 *		Keeps the subscribers in memory in step with outbox.subscriber.
 */
#include "compat.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "relay/catch_up.h"
#include "relay/roster.h"
#include "relay/sender.h"
#include "store/origins.h"
#include "store/subscriptions.h"
#include "store/transaction.h"

typedef struct ChangeCount
{
	int64 id;
	int count;
} ChangeCount;

static struct
{
	MemoryContext context;
	HTAB *subscribers;
	HTAB *change_counts;
	uint64 loads;
	int unpaused;
} roster;

static HTAB *
create_table(const char *name, Size entry_size)
{
	HASHCTL table = {.keysize = sizeof(int64), .entrysize = entry_size, .hcxt = roster.context};

	return hash_create(name, 16, &table, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

void
roster_init(MemoryContext context)
{
	memset(&roster, 0, sizeof(roster));
	roster.context = AllocSetContextCreate(context, "outbox roster", ALLOCSET_DEFAULT_SIZES);
	roster.subscribers = create_table("outbox subscribers", sizeof(Subscriber));
	roster.change_counts = create_table("outbox changes", sizeof(ChangeCount));
}

Subscriber *
roster_find(int64 id)
{
	return hash_search(roster.subscribers, &id, HASH_FIND, NULL);
}

bool
roster_is_sending(void)
{
	return roster.unpaused > 0;
}

static void
set_options(Subscriber *subscriber, const Options *options)
{
	MemoryContext caller = MemoryContextSwitchTo(roster.context);

	subscriber->subscription.options = options_copy(options);
	MemoryContextSwitchTo(caller);
	roster.unpaused += !options->policy.paused;
}

static void
forget_options(Subscriber *subscriber)
{
	catch_up_leave(subscriber);
	sender_forget_endpoint(subscriber);
	roster.unpaused -= !subscriber->subscription.options.policy.paused;
	options_free(&subscriber->subscription.options);
}

static void
add(const StoredSubscriber *stored)
{
	const Position *position = &stored->subscription.position;
	Subscriber *subscriber =
		hash_search(roster.subscribers, &stored->subscription.id, HASH_ENTER, NULL);
	Subscription *subscription = &subscriber->subscription;

	*subscriber = (Subscriber){.subscription = stored->subscription,
							   .last_load = roster.loads,
							   .stored_as_trailing = position->trails,
							   .trouble_logged = stored->state.down};
	subscription->position =
		(Position){rangeset_in(roster.context), position->trails, rangeset_in(roster.context)};
	rangeset_assign(&subscription->position.scope, &position->scope);
	rangeset_assign(&subscription->position.unrouted, &position->unrouted);
	set_options(subscriber, &stored->subscription.options);
	dlist_init(&subscriber->deliveries);
	subscriber->feed = feed_create(subscription, &subscription->options.policy, &stored->state);
	subscriber->feed->suspended =
		hash_search(roster.change_counts, &subscription->id, HASH_FIND, NULL) != NULL;
	catch_up_enter(subscriber);
}

/* Its position in memory is newer than the stored one, and stays. */
static void
update(Subscriber *subscriber, const StoredSubscriber *stored)
{
	forget_options(subscriber);
	set_options(subscriber, &stored->subscription.options);
	subscriber->last_load = roster.loads;
	subscriber->filter_use.rested_at = 0;
	subscriber->feed->policy = subscriber->subscription.options.policy;
	catch_up_enter(subscriber);
	feed_wake(subscriber->feed, 0);
}

static void
remove_unless_loaded(Subscriber *subscriber)
{
	if (!subscriber || subscriber->last_load == roster.loads)
		return;
	sender_abandon(subscriber);
	forget_options(subscriber);
	feed_destroy(subscriber->feed);
	rangeset_clear(&subscriber->subscription.position.scope);
	rangeset_clear(&subscriber->subscription.position.unrouted);
	hash_search(roster.subscribers, &subscriber->subscription.id, HASH_REMOVE, NULL);
}

static void
remove_all_not_loaded(void)
{
	HASH_SEQ_STATUS scan;
	Subscriber *subscriber;

	hash_seq_init(&scan, roster.subscribers);
	while ((subscriber = hash_seq_search(&scan)))
		remove_unless_loaded(subscriber);
}

List *
roster_load(const int64 *ids, int nids)
{
	List *known = NIL;
	List *unknown = NIL;
	List *restored = NIL;
	ListCell *cell;

	transaction_end();
	int32 origin = transaction_need()->origin;
	List *loaded = subscriptions_load(ids, nids);

	foreach(cell, loaded)
	{
		StoredSubscriber *stored = lfirst(cell);

		if (stored->subscription.options.interest.origin != origin)
			restored = lappend(restored, &stored->subscription.id);
		else if (roster_find(stored->subscription.id))
			known = lappend(known, stored);
		else
			unknown = lappend(unknown, stored);
	}
	subscriptions_load_states(unknown, clock_now());
	origins_load();
	transaction_end();

	roster.loads++;
	foreach(cell, known)
		update(roster_find(((StoredSubscriber *) lfirst(cell))->subscription.id), lfirst(cell));
	foreach(cell, unknown)
		add(lfirst(cell));
	for (int i = 0; i < nids; i++)
		remove_unless_loaded(roster_find(ids[i]));
	if (!ids)
		remove_all_not_loaded();
	return restored;
}

void
roster_count_changes(int64 id, int count)
{
	bool found;
	ChangeCount *entry = hash_search(roster.change_counts, &id, HASH_ENTER, &found);
	Subscriber *subscriber = roster_find(id);

	entry->count = (found ? entry->count : 0) + count;
	Assert(entry->count >= 0);

	bool suspended = entry->count > 0;

	if (!suspended)
		hash_search(roster.change_counts, &id, HASH_REMOVE, NULL);
	if (!subscriber || subscriber->feed->suspended == suspended)
		return;
	catch_up_leave(subscriber);
	subscriber->feed->suspended = suspended;
	catch_up_enter(subscriber);
	feed_wake(subscriber->feed, 0);
}
