/*
 * changes_queue.c
 *		Watches outbox.change.
 *
 * An event that commits after a change must not be routed or sent by the old options, and a
 * wake-up at commit comes too late for that.  So a transaction moves a counter as soon as it adds
 * a change.  We then find it with a dirty snapshot, and until it ends, ask after it on every pass.
 *
 * Only the subscriber concerned then waits until the change is applied.  New topics are the
 * exception: they are loaded at once, since routing could not tell whom to leave out.
 */
#include "compat.h"

#include "utils/memutils.h"

#include "reader/reader.h"
#include "relay/catch_up.h"
#include "relay/changes_queue.h"
#include "relay/housekeeping.h"
#include "relay/residents.h"
#include "relay/roster.h"
#include "relay/sender.h"
#include "store/transaction.h"

typedef struct QueuedChange
{
	dlist_node node;
	Change change;
} QueuedChange;

/* A transaction that has added changes, and has not ended. */
typedef struct Changer
{
	TransactionId xid;
	RangeSet ids;
} Changer;

static struct
{
	MemoryContext context;
	MemoryContext slab; /* a bulk call can queue hundreds of thousands */
	bool has_looked;
	uint32 counter;
	Instant retry_at;
	List *changers;
	RangeSet known_ids;	  /* of changes that need no second look: queued, open, or not ours */
	dlist_head queued[2]; /* for single subscribers, and for all */
	int length;
	bool roster_is_stale;
} queue;

void
changes_queue_init(MemoryContext context)
{
	memset(&queue, 0, sizeof(queue));
	queue.context = AllocSetContextCreate(context, "outbox changes", ALLOCSET_DEFAULT_SIZES);
	queue.slab = SlabContextCreate(queue.context, "outbox queued changes", SLAB_DEFAULT_BLOCK_SIZE,
								   sizeof(QueuedChange));
	queue.known_ids = rangeset_in(queue.context);
	dlist_init(&queue.queued[false]);
	dlist_init(&queue.queued[true]);
	queue.roster_is_stale = true;
}

static void
forget_ended_changers(void)
{
	ListCell *cell;

	foreach(cell, queue.changers)
	{
		Changer *changer = lfirst(cell);

		if (transaction_is_open(changer->xid))
			continue;
		rangeset_subtract(&queue.known_ids, &changer->ids);
		rangeset_clear(&changer->ids);
		pfree(changer);
		queue.changers = foreach_delete_current(queue.changers, cell);
		queue.has_looked = false;

		/* Even if it rolled back, it no longer keeps any event from expiring. */
		housekeeping_notice_progress();
	}
}

static Changer *
changer_for(TransactionId xid)
{
	for (int i = list_length(queue.changers) - 1; i >= 0; i--)
		if (((Changer *) list_nth(queue.changers, i))->xid == xid)
			return list_nth(queue.changers, i);

	MemoryContext caller = MemoryContextSwitchTo(queue.context);
	Changer *changer = palloc(sizeof(Changer));

	*changer = (Changer){xid, rangeset_empty()};
	queue.changers = lappend(queue.changers, changer);
	MemoryContextSwitchTo(caller);
	return changer;
}

/*
 * What a subscriber has yet to go through was committed before the change.  So the old topics and
 * filter should decide on it, and it should be in the backlog ahead of a replay.
 */
static void
prepare_subscribers(const List *changes)
{
	int64 *rematched = palloc(list_length(changes) * sizeof(int64));
	int nrematched = 0;
	List *trailing = NIL;
	bool may_hurry = true;
	ListCell *cell;

	foreach(cell, changes)
	{
		const Change *change = lfirst(cell);
		Subscriber *subscriber = roster_find(change->subscriber);

		if (!subscriber || TransactionIdIsValid(change->open_xid))
			continue;

		/* The events of its "since" must come first, so no subscriber may catch up just now. */
		may_hurry &= change->kind != CHANGE_JOIN;
		if ((change->kind == CHANGE_MATCH || change->kind == CHANGE_ADD) &&
			subscriber->trail != TRAIL_NONE && (trailing == NIL || llast(trailing) != subscriber))
			trailing = lappend(trailing, subscriber);
		if (change->kind == CHANGE_MATCH)
			rematched[nrematched++] = change->subscriber;
	}
	if (may_hurry)
		catch_up_now(trailing);
	if (nrematched > 0)
		roster_load_wishes(rematched, nrematched);
}

static void
enqueue(const Change *change)
{
	rangeset_add(&queue.known_ids, change->id);
	if (TransactionIdIsValid(change->open_xid))
	{
		rangeset_add(&changer_for(change->open_xid)->ids, change->id);
		return;
	}

	QueuedChange *queued = MemoryContextAlloc(queue.slab, sizeof(QueuedChange));

	queued->change = *change;
	dlist_push_tail(&queue.queued[change_is_for_all(change)], &queued->node);
	queue.length++;
	if (change->kind == CHANGE_ERASE)
		sender_forget_events();
	if (!change_is_for_all(change))
		roster_count_changes(change->subscriber, 1);
}

static void
look(void *unused)
{
	uint32 counter = changes_counter();
	ListCell *cell;

	transaction_end();
	transaction_need();
	forget_ended_changers();
	if (!queue.has_looked || counter != queue.counter)
	{
		RangeSet unknown = rangeset_complement(&queue.known_ids);
		List *changes = changes_look(&unknown);

		queue.roster_is_stale |= changes_table_was_replaced();
		prepare_subscribers(changes);
		foreach(cell, changes)
			enqueue(lfirst(cell));
		queue.has_looked = true;
		queue.counter = counter;
	}
	if (queue.roster_is_stale)
	{
		roster_reload();
		residents_reload();
		queue.roster_is_stale = false;
	}
	transaction_end();
}

bool
changes_queue_notice(Instant now)
{
	if (now < queue.retry_at)
		return false;

	/* A load can find new subscribers, so look again for their changes after it. */
	for (bool loads = true; loads;)
	{
		if (queue.retry_at == 0 && queue.has_looked && queue.changers == NIL &&
			changes_counter() == queue.counter)
			return true;
		loads = queue.roster_is_stale;
		queue.retry_at =
			transaction_try(look, NULL, "look for changes") ? 0 : now + RETRY_AFTER_ERROR;
		if (queue.retry_at != 0)
			return false;
	}
	return true;
}

int
changes_queue_peek(bool for_all, const Change **changes, int max)
{
	int count = 0;
	dlist_iter iterator;

	dlist_foreach(iterator, &queue.queued[for_all])
	{
		if (count == max)
			break;
		changes[count++] = &dlist_container(QueuedChange, node, iterator.cur)->change;
	}
	return count;
}

void
changes_queue_pop(bool for_all, bool was_deleted)
{
	QueuedChange *queued =
		dlist_container(QueuedChange, node, dlist_pop_head_node(&queue.queued[for_all]));
	Span id = {queued->change.id, queued->change.id + 1};

	if (was_deleted)
		rangeset_subtract(&queue.known_ids, &(RangeSet){.spans = &id, .nspans = 1});
	if (!for_all)
		roster_count_changes(queued->change.subscriber, -1);
	pfree(queued);
	queue.length--;
}

int
changes_queue_length(void)
{
	return queue.length;
}
