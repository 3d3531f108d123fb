/*
 * roster.c
 *		Keeps the subscribers in memory in step with outbox.subscriber.
 */
#include "compat.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "relay/roster.h"
#include "relay/sender.h"
#include "relay/trails.h"
#include "store/origins.h"
#include "store/transaction.h"

#define SLICE 512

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
	int notice_takers;
	bool has_tenants;
	dlist_head with_tenants; /* the longest in memory first */
	int nwith_tenants;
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
	roster.context = AllocSetContextCreate(context, "outbox roster", 0, ALLOCSET_DEFAULT_INITSIZE,
										   128 * ALLOCSET_DEFAULT_INITSIZE);
	dlist_init(&roster.with_tenants);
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
	return roster.unpaused > 0 || roster.has_tenants;
}

bool
roster_has_tenants(void)
{
	return roster.has_tenants;
}

bool
roster_takes_notices(void)
{
	return roster.notice_takers > 0;
}

int
roster_count_with_tenants(void)
{
	return roster.nwith_tenants;
}

Subscriber *
roster_next_with_tenant(void)
{
	Subscriber *first = dlist_head_element(Subscriber, roster_node, &roster.with_tenants);

	dlist_move_tail(&roster.with_tenants, &first->roster_node);
	return first;
}

static void
set_options(Subscriber *subscriber, const Options *options)
{
	MemoryContext caller = MemoryContextSwitchTo(roster.context);

	subscriber->subscription.options = options_copy(options);
	MemoryContextSwitchTo(caller);
	roster.unpaused += !options->policy.paused;
	roster.notice_takers += interest_takes_notices(&options->interest);
	if (options->interest.tenant)
	{
		dlist_push_tail(&roster.with_tenants, &subscriber->roster_node);
		roster.nwith_tenants++;
		roster.has_tenants = true;
	}
}

static void
forget_options(Subscriber *subscriber)
{
	Options *options = &subscriber->subscription.options;

	trails_leave(subscriber);
	sender_forget_endpoint(subscriber);
	roster.unpaused -= !options->policy.paused;
	roster.notice_takers -= interest_takes_notices(&options->interest);
	if (options->interest.tenant)
	{
		dlist_delete(&subscriber->roster_node);
		roster.nwith_tenants--;
	}
	options_free(options);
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
	subscriber->feed->suspended = roster_has_changes(subscription->id);
	trails_enter(subscriber);
}

/* Its position in memory is newer than the stored one, and stays. */
static void
update(const Subscription *stored)
{
	Subscriber *subscriber = roster_find(stored->id);

	if (subscriber->feed->policy.paused && !stored->options.policy.paused)
		subscriber->feed->resumed_at = clock_now();
	forget_options(subscriber);
	set_options(subscriber, &stored->options);
	subscriber->last_load = roster.loads;
	subscriber->filter_use.rested_at = 0;
	subscriber->feed->policy = subscriber->subscription.options.policy;
	trails_enter(subscriber);
	feed_wake(subscriber->feed, 0);
}

void
roster_remove(Subscriber *subscriber)
{
	sender_abandon(subscriber);
	forget_options(subscriber);
	feed_destroy(subscriber->feed);
	rangeset_clear(&subscriber->subscription.position.scope);
	rangeset_clear(&subscriber->subscription.position.unrouted);
	if (subscriber->subscription.counts)
		pfree(subscriber->subscription.counts);
	hash_search(roster.subscribers, &subscriber->subscription.id, HASH_REMOVE, NULL);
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
		update(&((StoredSubscriber *) lfirst(cell))->subscription);
	foreach(cell, unknown)
		add(lfirst(cell));
	for (int i = 0; i < nids; i++)
	{
		Subscriber *subscriber = roster_find(ids[i]);

		if (subscriber && subscriber->last_load != roster.loads)
			roster_remove(subscriber);
	}
	return restored;
}

void
roster_load_wishes(const int64 *ids, int nids)
{
	ListCell *cell;

	transaction_end();
	transaction_need();
	foreach(cell, subscriptions_load_wishes(ids, nids))
	{
		const Wish *wish = lfirst(cell);
		Subscription wished = {
			.id = wish->subscriber,
			.options = options_copy(&roster_find(wish->subscriber)->subscription.options)};

		wished.options.interest.topics = wish->topics;
		wished.options.filter = wish->filter;
		update(&wished);
	}
	transaction_end();
}

static void
load_in_slices(const int64 *ids, int nids)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "outbox slice", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	for (int i = 0; i < nids; i += SLICE)
	{
		roster_load(ids + i, Min(nids - i, SLICE));
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

void
roster_load_missing(SubscriberIds wanted)
{
	int count = 0;

	for (int i = 0; i < wanted.count; i++)
		if (!roster_find(wanted.ids[i]))
			wanted.ids[count++] = wanted.ids[i];
	load_in_slices(wanted.ids, count);
}

void
roster_reload(void)
{
	int64 *known = palloc(hash_get_num_entries(roster.subscribers) * sizeof(int64));
	int count = 0;
	HASH_SEQ_STATUS scan;
	Subscriber *subscriber;

	hash_seq_init(&scan, roster.subscribers);
	while ((subscriber = hash_seq_search(&scan)))
		known[count++] = subscriber->subscription.id;
	load_in_slices(known, count);

	transaction_need();
	origins_load();
	roster.has_tenants = subscriptions_have_tenants();
	roster_load_missing(subscriptions_always_needed());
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
	trails_leave(subscriber);
	subscriber->feed->suspended = suspended;
	trails_enter(subscriber);
	feed_wake(subscriber->feed, 0);
}

bool
roster_has_changes(int64 id)
{
	return hash_get_num_entries(roster.change_counts) > 0 &&
		   hash_search(roster.change_counts, &id, HASH_FIND, NULL);
}
