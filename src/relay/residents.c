/*
 * residents.c
 *		A subscriber with a tenant is loaded when an event for it is about to be routed.
 *
 * So a relay starts as quickly, and is as small, with 100,000 tenants as with none.  A subscriber
 * that follows the reader and has nothing unsaved is all in the store, and can be forgotten at any
 * time.  Those that are idle go first.  One that has to go with a backlog joins a queue, from
 * which it comes back.
 */
#include "compat.h"

#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "reader/reader.h"
#include "relay/residents.h"
#include "relay/roster.h"
#include "relay/trails.h"
#include "routing/absentees.h"
#include "store/transaction.h"

/* For each subscriber that may be loaded, the topics of those that are not get so many bytes. */
#define ABSENTEE_BYTES 2048

#define SPARE_LOOKS 2048
#define RETURNS_AT_ONCE 128

/* While all the room is taken by subscribers that stay busy, they take turns at this pace. */
#define ROTATION MILLISECONDS(100)

typedef struct Wanted
{
	int64 id;
	const Envelope *envelope;
} Wanted;

static struct
{
	int most;
	int left_by_eviction; /* how many were still in memory after the last one */

	/*
	 * Each subscriber of a known tenant is loaded, or is here, or has yet to join.  What is here is
	 * out of date only while the subscriber is loaded, has a change to come, or is gone.
	 */
	MemoryContext absentees_context;
	Absentees *absentees;
	uint64 search;

	/* The ids of subscribers that have a backlog and may not be in memory, from "next" on */
	StringInfoData queue;
	int next;
	HTAB *queued; /* the same ids, so that none is added twice */
	Instant rotate_at;
	Instant retry_at;
} residents;

static void
forget_tenants(void)
{
	MemoryContextReset(residents.absentees_context);
	residents.absentees = absentees_create(residents.absentees_context);
}

void
residents_init(MemoryContext context, int most)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	HASHCTL ids = {.keysize = sizeof(int64), .entrysize = sizeof(int64), .hcxt = context};

	memset(&residents, 0, sizeof(residents));
	residents.most = most;
	residents.absentees_context = AllocSetContextCreate(
		context, "outbox tenants", 0, ALLOCSET_DEFAULT_INITSIZE, 32 * ALLOCSET_DEFAULT_INITSIZE);
	initStringInfo(&residents.queue);
	residents.queued = hash_create("outbox queue", 16, &ids, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	MemoryContextSwitchTo(caller);
	forget_tenants();
}

static int
queue_length(void)
{
	return residents.queue.len / (int) sizeof(int64) - residents.next;
}

static void
enqueue(int64 id)
{
	bool found;

	/* If memory runs out, it must do so before the id is marked. */
	enlargeStringInfo(&residents.queue, sizeof(id));
	hash_search(residents.queued, &id, HASH_ENTER, &found);
	if (!found)
		appendBinaryStringInfo(&residents.queue, (const char *) &id, sizeof(id));
}

static void
dequeue(int count)
{
	int64 *ids = (int64 *) residents.queue.data;

	while (count-- > 0)
		hash_search(residents.queued, &ids[residents.next++], HASH_REMOVE, NULL);
	if (residents.next < queue_length())
		return;
	residents.queue.len = queue_length() * (int) sizeof(int64);
	memmove(ids, ids + residents.next, residents.queue.len);
	residents.next = 0;
}

void
residents_reload(void)
{
	forget_tenants();
	if (!roster_has_tenants())
		return;
	transaction_need();

	SubscriberIds waiting = subscriptions_with_backlogs();

	for (int i = 0; i < waiting.count; i++)
		enqueue(waiting.ids[i]);
}

static void
learn_tenants(const ScannedEvent *events, int count)
{
	List *unknown = NIL;
	Absentee *first;
	ListCell *cell;

	for (int i = 0; i < count; i++)
	{
		const Envelope *envelope = &events[i].envelope;

		if (envelope->tenant_length > 0 && !absentees_find(residents.absentees, envelope, &first))
			unknown = lappend(unknown,
							  cstring_to_text_with_len(envelope->tenant, envelope->tenant_length));
	}
	if (unknown == NIL)
		return;
	transaction_need();

	List *interests = subscriptions_of_tenants(unknown);

	foreach(cell, unknown)
		absentees_know(residents.absentees, lfirst(cell));
	foreach(cell, interests)
		absentees_add(residents.absentees, lfirst(cell), true);
}

/* Its tenant is the event's.  Whether it is live here is seen when it is loaded. */
static bool
may_want(const Absentee *absentee, const Envelope *envelope)
{
	Interest interest = {.subscriber = absentee->id,
						 .origin = envelope->origin,
						 .topics = unconstify(ArrayType *, &absentee->topics)};

	return interest_matches(&interest, envelope) || roster_has_changes(absentee->id);
}

static void
load_for_batch(void *unused)
{
	int count;
	const ScannedEvent *events = reader_batch(&count);
	List *wanted = NIL;
	Absentee *absentee;
	ListCell *cell;

	learn_tenants(events, count);
	residents.search++;
	for (int i = 0; i < count; i++)
	{
		const Envelope *envelope = &events[i].envelope;

		if (envelope->tenant_length == 0 ||
			(i > 0 && envelope_equals(envelope, &events[i - 1].envelope)))
			continue;
		for (absentees_find(residents.absentees, envelope, &absentee); absentee;
			 absentee = absentee->next)
		{
			if (absentee->last_search == residents.search || !may_want(absentee, envelope))
				continue;
			absentee->last_search = residents.search;
			wanted = lappend(wanted, palloc(sizeof(Wanted)));
			*(Wanted *) llast(wanted) = (Wanted){absentee->id, envelope};
		}
	}
	if (wanted == NIL)
		return;

	int64 *ids = palloc(list_length(wanted) * sizeof(int64));

	foreach(cell, wanted)
		ids[foreach_current_index(cell)] = ((Wanted *) lfirst(cell))->id;
	roster_load_missing((SubscriberIds){ids, list_length(wanted)});

	/* Each is now loaded, or else is gone. */
	foreach(cell, wanted)
		absentees_remove(residents.absentees, ((Wanted *) lfirst(cell))->envelope,
						 ((Wanted *) lfirst(cell))->id);
}

static void
load_queued(void *unused)
{
	int64 ids[RETURNS_AT_ONCE];
	int count = Min(queue_length(), Min(RETURNS_AT_ONCE, Max(residents.most / 16, 1)));

	memcpy(ids, (int64 *) residents.queue.data + residents.next, count * sizeof(int64));
	roster_load_missing((SubscriberIds){ids, count});
	dequeue(count);
}

bool
residents_admit(Instant now)
{
	if (!roster_has_tenants())
		return true;
	if (now < residents.retry_at)
		return false;

	if (MemoryContextMemAllocated(residents.absentees_context, false) >
		(Size) residents.most * ABSENTEE_BYTES + ALLOCSET_DEFAULT_INITSIZE)
		forget_tenants();

	bool is_well = transaction_try(load_for_batch, NULL, "load subscribers");

	if (is_well && now >= residents_next_wake())
	{
		is_well = transaction_try(load_queued, NULL, "load subscribers");
		residents.rotate_at = now + ROTATION;
	}
	if (!is_well)
		residents.retry_at = now + RETRY_AFTER_ERROR;

	/* Eviction follows a save.  Changes load subscribers too, and may leave nothing to save. */
	scheduler.needs_saving |= roster_count_with_tenants() >
							  Max(residents.left_by_eviction, residents.most) + residents.most / 8;
	return is_well;
}

/* The time of its last request, from which a rate limit counts, is not always stored. */
static bool
is_all_in_store(const Subscriber *subscriber, Instant now)
{
	const Feed *feed = subscriber->feed;

	return subscriber->trail == TRAIL_NONE && !subscriber->subscription.position_changed &&
		   !feed->journal.changed && !feed->suspended && feed->pace.in_flight == 0 &&
		   pace_rate_allows_at(&feed->pace, &feed->policy) <= now;
}

/* The idle make room for all in the queue, and the busy go only when there are too many. */
void
residents_evict(Instant now)
{
	int surplus = Max(roster_count_with_tenants() - residents.most, 0);

	for (int looks = Min(2 * surplus + SPARE_LOOKS, roster_count_with_tenants()); looks > 0;
		 looks--)
	{
		int count = roster_count_with_tenants();

		if (count + Min(queue_length(), residents.most / 4) <= residents.most * 7 / 8)
			break;

		Subscriber *subscriber = roster_next_with_tenant();
		bool is_busy = feed_is_sending(subscriber->feed) && feed_has_events(subscriber->feed);

		if (!is_all_in_store(subscriber, now) || (is_busy && count <= residents.most))
			continue;
		if (is_busy)
			enqueue(subscriber->subscription.id);
		absentees_add(residents.absentees, &subscriber->subscription.options.interest, false);
		roster_remove(subscriber);
	}
	residents.left_by_eviction = roster_count_with_tenants();
}

bool
residents_await_catching_up(void)
{
	return roster_count_with_tenants() > residents.most &&
		   trails_group(TRAIL_URGENT)->nmembers > residents.most / 4;
}

Instant
residents_next_wake(void)
{
	if (queue_length() == 0)
		return NEVER;
	return roster_count_with_tenants() < residents.most * 7 / 8 ? 0 : residents.rotate_at;
}
