/*
 * fake_subscriptions.c
 *		Answers store/subscriptions.h from the world's subscribers.
 */
#include "compat.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "simulation.h"
#include "store/age_checks.h"
#include "store/subscriptions.h"

static ArrayType *
make_patterns(uint64 topics)
{
	Datum patterns[NTOPICS];
	int count = 0;

	if (topics == ALL_TOPICS)
		patterns[count++] = CStringGetTextDatum("*");
	for (int topic = 0; topics != ALL_TOPICS && topic < NTOPICS; topic++)
		if ((topics >> topic) & 1)
			patterns[count++] = CStringGetTextDatum(psprintf("%c.*", '0' + topic));
	return construct_array(patterns, count, TEXTOID, -1, false, TYPALIGN_INT);
}

static StoredSubscriber *
load_subscriber(SimSubscriber *subscriber)
{
	StoredSubscriber *stored = palloc0(sizeof(StoredSubscriber));
	SimOptions *options = &subscriber->options;

	spend(COST_OF_SUBSCRIBER_LOADED);
	SET_VARSIZE(&options->filter, sizeof(Filter));
	stored->subscription = (Subscription){
		.id = subscriber->id,
		.options = {.name = "simulated",
					.interest = {.subscriber = subscriber->id,
								 .origin = ORIGIN,
								 .tenant = options->tenant ? cstring_to_text(psprintf(
																 "%c", 'a' + options->tenant)) :
															 NULL,
								 .topics = make_patterns(options->topics)},
					.filter = options->filter.traits ? (JsonPath *) &options->filter : NULL,
					.policy = options->policy},
		.position = tables_of(subscriber->id)->position,
	};
	return stored;
}

List *
subscriptions_load(const int64 *ids, int nids)
{
	RangeSet wanted = rangeset_empty();
	List *loaded = NIL;

	store_read(0);
	for (int i = 0; i < nids; i++)
		rangeset_add(&wanted, ids[i]);
	foreach_number(id, &wanted) if (world.subscribers[id].exists) loaded =
		lappend(loaded, load_subscriber(&world.subscribers[id]));
	return loaded;
}

List *
subscriptions_load_wishes(const int64 *ids, int nids)
{
	List *wishes = NIL;
	ListCell *cell;

	foreach(cell, subscriptions_load(ids, nids))
	{
		const Subscription *stored = &((StoredSubscriber *) lfirst(cell))->subscription;
		Wish *wish = palloc(sizeof(Wish));

		*wish = (Wish){stored->id, stored->options.interest.topics, stored->options.filter};
		wishes = lappend(wishes, wish);
	}
	return wishes;
}

void
subscriptions_load_states(const List *subscribers, Instant now)
{
	ListCell *cell;

	if (subscribers != NIL)
		store_read(4 * list_length(subscribers));
	foreach(cell, subscribers)
	{
		StoredSubscriber *stored = lfirst(cell);

		stored->state = tables_of(stored->subscription.id)->state;
	}
}

typedef bool (*Condition)(const SimSubscriber *subscriber);

static SubscriberIds
find_ids(Condition holds)
{
	SubscriberIds found = {palloc(world.nsubscribers * sizeof(int64))};

	foreach_subscriber(subscriber)
		if (subscriber->exists && holds(subscriber))
			found.ids[found.count++] = subscriber->id;
	store_read(found.count);
	return found;
}

static bool
is_always_needed(const SimSubscriber *subscriber)
{
	return subscriber->options.tenant == 0 || (tables_of(subscriber->id)->position.trails &&
											   !store_has_change(subscriber, CHANGE_JOIN));
}

SubscriberIds
subscriptions_always_needed(void)
{
	return find_ids(is_always_needed);
}

static bool
has_backlog(const SimSubscriber *subscriber)
{
	const Tables *tables = tables_of(subscriber->id);

	return subscriber->options.tenant != 0 && !subscriber->options.policy.paused &&
		   !tables->state.disabled && (tables->chunks != NIL || tables->state.nlanes > 0);
}

SubscriberIds
subscriptions_with_backlogs(void)
{
	return find_ids(has_backlog);
}

List *
subscriptions_of_tenants(const List *tenants)
{
	List *interests = NIL;
	ListCell *cell;

	store_read(list_length(tenants));
	foreach_subscriber(subscriber)
		foreach(cell, tenants)
			if (subscriber->exists && !store_has_change(subscriber, CHANGE_JOIN) &&
				*VARDATA_ANY(lfirst(cell)) == 'a' + subscriber->options.tenant)
				interests =
					lappend(interests, &load_subscriber(subscriber)->subscription.options.interest);
	return interests;
}

bool
subscriptions_have_tenants(void)
{
	foreach_subscriber(subscriber)
		if (subscriber->exists && subscriber->options.tenant != 0)
			return true;
	return false;
}

/* No subscriber here has a max_age. */
void
age_checks_hasten(const int64 *ids, int count, Instant now)
{
	Assert(false);
}
