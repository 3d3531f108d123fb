/*
 * roster.c
 *		Keeps the subscribers in memory in step with outbox.subscriber.
 */
#include "compat.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "clock.h"
#include "reader/router.h"
#include "relay/delivery.h"
#include "relay/roster.h"
#include "store/origins.h"
#include "store/transaction.h"

typedef struct RosterEntry
{
	int64 id;
	uint64 loaded_by; /* the last call of roster_load() that found it */
	Subscriber subscriber;
} RosterEntry;

static MemoryContext roster_context;
static HTAB *entries;

/* Built when needed, and thrown away at any change. */
static MemoryContext router_context;
static Router *router;
static bool any_unpaused;

void
roster_init(void)
{
	HASHCTL table = {.keysize = sizeof(int64), .entrysize = sizeof(RosterEntry)};

	roster_context =
		AllocSetContextCreate(TopMemoryContext, "outbox roster", ALLOCSET_DEFAULT_SIZES);
	router_context = AllocSetContextCreate(roster_context, "outbox router", ALLOCSET_DEFAULT_SIZES);
	entries = hash_create("outbox subscribers", 16, &table, HASH_ELEM | HASH_BLOBS);
}

Subscriber *
roster_find(int64 id)
{
	RosterEntry *entry = hash_search(entries, &id, HASH_FIND, NULL);

	return entry ? &entry->subscriber : NULL;
}

List *
roster_list(void)
{
	List *subscribers = NIL;
	HASH_SEQ_STATUS scan;
	RosterEntry *entry;

	hash_seq_init(&scan, entries);
	while ((entry = hash_seq_search(&scan)))
		subscribers = lappend(subscribers, &entry->subscriber);
	return subscribers;
}

static void
make_feed(Subscriber *subscriber, const FeedState *state)
{
	subscriber->feed =
		feed_create(&subscriber->subscription, &subscriber->subscription.policy, state);
	subscriber->feed->suspended = subscriber->lent;
	subscriber->trouble_logged = state->down;
}

/* state is needed only if the subscriber is new. */
static void
adopt(const Subscription *subscription, const FeedState *state, uint64 load)
{
	bool found;
	RosterEntry *entry = hash_search(entries, &subscription->id, HASH_ENTER, &found);
	Subscriber *subscriber = &entry->subscriber;

	entry->loaded_by = load;
	MemoryContextSetParent(subscription->context, roster_context);
	if (!found)
	{
		*subscriber = (Subscriber){.subscription = *subscription};
		dlist_init(&subscriber->deliveries);
		make_feed(subscriber, state);
		return;
	}
	MemoryContextDelete(subscriber->subscription.context);
	subscriber->subscription = *subscription;
	subscriber->filter_rested_at = 0;
	subscriber->feed->policy = subscription->policy;
	delivery_forget_endpoint(subscriber);
	feed_wake(subscriber->feed, 0);
}

/* One that is lent stays until it is returned, and its change is applied. */
static void
remove_unless_loaded(int64 id, uint64 load)
{
	RosterEntry *entry = hash_search(entries, &id, HASH_FIND, NULL);

	if (!entry || entry->loaded_by == load || entry->subscriber.lent)
		return;
	delivery_cancel_all(&entry->subscriber);
	feed_destroy(entry->subscriber.feed);
	MemoryContextDelete(entry->subscriber.subscription.context);
	hash_search(entries, &id, HASH_REMOVE, NULL);
}

void
roster_load(const int64 *ids, int nids)
{
	static uint64 load;
	List *known = NIL;
	List *unknown = NIL;
	ListCell *cell;

	transaction_end();

	int32 origin = transaction_need()->origin;
	List *loaded = subscriptions_load(ids, nids);

	foreach(cell, loaded)
	{
		Subscription *subscription = lfirst(cell);
		List **list = roster_find(subscription->id) ? &known : &unknown;

		if (subscription->origin == origin)
			*list = lappend(*list, subscription);
	}

	const FeedState *states = subscriptions_load_states(unknown, clock_now());

	origins_load();
	transaction_end();

	load++;
	router = NULL;
	foreach(cell, known)
		adopt(lfirst(cell), NULL, load);
	foreach(cell, unknown)
		adopt(lfirst(cell), &states[foreach_current_index(cell)], load);
	for (int i = 0; i < nids; i++)
		remove_unless_loaded(ids[i], load);

	List *everyone = ids ? NIL : roster_list();

	foreach(cell, everyone)
		remove_unless_loaded(((Subscriber *) lfirst(cell))->subscription.id, load);
}

/* Starts their feeds afresh from the store.  They must have nothing in flight or unsaved. */
void
roster_reload_feeds(const List *subscribers)
{
	ListCell *cell;

	transaction_end();
	transaction_need();

	const FeedState *states = subscriptions_load_states(subscribers, clock_now());

	transaction_end();
	foreach(cell, subscribers)
	{
		Subscriber *subscriber = lfirst(cell);

		feed_destroy(subscriber->feed);
		make_feed(subscriber, &states[foreach_current_index(cell)]);
	}
}

static void
build_router(void)
{
	List *subscribers = roster_list();
	ListCell *cell;

	MemoryContextReset(router_context);

	MemoryContext caller = MemoryContextSwitchTo(router_context);

	router = router_create();
	MemoryContextSwitchTo(caller);
	any_unpaused = false;
	foreach(cell, subscribers)
	{
		Subscription *subscription = lfirst(cell);

		router_add(router, subscription);
		any_unpaused |= !subscription->policy.paused;
	}
}

/* A list of Subscriber, good until the next call. */
const List *
roster_match(const char *topic, int length)
{
	if (!router)
		build_router();
	return router_match(router, topic, length);
}

bool
roster_is_sending(void)
{
	if (!router)
		build_router();
	return any_unpaused;
}
