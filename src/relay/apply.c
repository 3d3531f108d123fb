/*
 * apply.c
 *		Watches outbox.change, and applies each change: to the tables, and once
 *		that has committed, to memory.
 *
 * The reader must not route an event without knowing of a subscriber that
 * committed before it, and a wake-up at commit comes too late for that.  So a
 * transaction bumps a counter as soon as it adds a change.  We then find it with
 * a dirty snapshot, and until it ends, ask after it before every routing.
 */
#include "compat.h"

#include "storage/procarray.h"
#include "utils/fmgrprotos.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "relay/apply.h"
#include "relay/checkpoint.h"
#include "relay/housekeeping.h"
#include "relay/lending.h"
#include "relay/loader.h"
#include "relay/roster.h"
#include "shared.h"
#include "store/changes.h"
#include "store/selections.h"
#include "store/transaction.h"

static bool has_looked;
static uint32 seen_counter;
static List *open_xids;
static bool pending; /* there may be committed changes */
static Instant retry_at;
static RangeSet deferred; /* ids of changes that wait for a loan to come back */
static Oid subscriber_table;
static Oid subscriber_file;

/* A TRUNCATE with the triggers disabled adds no change, but is heard of this way. */
static void
relation_changed(Datum unused, Oid relation)
{
	if (relation == subscriber_table || !OidIsValid(relation))
		has_looked = false;
}

void
apply_init(void)
{
	CacheRegisterRelcacheCallback(relation_changed, 0);
	deferred = rangeset_in(TopMemoryContext);
}

static bool
any_has_ended(void)
{
	ListCell *cell;

	foreach(cell, open_xids)
		if (!TransactionIdIsInProgress((TransactionId) lfirst_int(cell)))
			return true;
	return false;
}

static void
watch(uint32 counter)
{
	const Catalog *catalog = transaction_need();

	if (has_looked && counter == seen_counter && !any_has_ended())
		return;

	List *xids = changes_open_xids(catalog);
	Oid file = DatumGetObjectId(DirectFunctionCall1(pg_relation_filenode, catalog->subscriber));

	subscriber_table = catalog->subscriber;
	if (file != subscriber_file)
		roster_load(NULL, 0);
	subscriber_file = file;

	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	list_free(open_xids);
	open_xids = list_copy(xids);
	MemoryContextSwitchTo(caller);
	seen_counter = counter;
	has_looked = pending = true;
}

static void
apply_to_tables(int32 origin, const Change *change, Instant now)
{
	Subscriber *subscriber = change->for_all ? NULL : roster_find(change->subscriber);

	if (change->kind == CHANGE_DROP)
		changes_store_drop(origin, change, now);
	else if (!subscriber && !change->for_all)
		changes_store_removal(change->subscriber);
	else if (subscriber && (change->kind == CHANGE_JOIN || change->kind == CHANGE_ADD))
		changes_store_owed(origin, change, feed_reserve_chunk(subscriber->feed));
	else if (subscriber && (change->kind == CHANGE_RETRY || change->kind == CHANGE_RESUME))
		changes_store_retry(change, now);
}

static void
apply_to_subscriber(Subscriber *subscriber, const Change *change, Instant now)
{
	RangeSet *scope = &subscriber->subscription.scope;

	if (change->kind == CHANGE_ADD)
		rangeset_union(scope, &change->numbers);
	if (change->kind == CHANGE_DROP && !change->for_all)
		rangeset_subtract(scope, &change->numbers);
	if (change->kind == CHANGE_DROP)
		feed_drop(subscriber->feed, &change->numbers, now);
	if (change->kind == CHANGE_RESUME)
		subscriber->feed->disabled = false;
	if (change->kind == CHANGE_RESUME || change->kind == CHANGE_RETRY)
		feed_retry_now(subscriber->feed, &change->numbers, now);
}

static void
apply_to_memory(const Change *change, Instant now)
{
	List *subscribers =
		change->for_all ? roster_list() : list_make1(roster_find(change->subscriber));
	ListCell *cell;

	foreach(cell, subscribers)
		if (lfirst(cell))
			apply_to_subscriber(lfirst(cell), change, now);
	list_free(subscribers);
}

/* The changes whose subscribers are not with an assistant.  The others wait until they are back. */
static List *
choose_ready(const List *changes)
{
	List *ready = NIL;
	ListCell *cell;

	foreach(cell, changes)
	{
		Change *change = lfirst(cell);

		if (lending_recall(change->for_all ? NULL : &change->subscriber))
			rangeset_add(&deferred, change->id);
		else
			ready = lappend(ready, change);
	}
	return ready;
}

static void
apply(int32 origin, const List *changes, Instant now)
{
	int64 ids[CHANGES_AT_ONCE] = {0};
	int nids = 0;
	ListCell *cell;

	/* New options apply at once, even where the rest has to wait. */
	foreach(cell, changes)
		if (!((Change *) lfirst(cell))->for_all)
			ids[nids++] = ((Change *) lfirst(cell))->subscriber;
	roster_load(ids, nids);

	List *ready = choose_ready(changes);

	checkpoint_save();
	transaction_need();
	selections_note_options(origin, ids, nids);
	foreach(cell, ready)
		apply_to_tables(origin, lfirst(cell), now);
	changes_delete(origin, ready);
	transaction_end();

	foreach(cell, ready)
		apply_to_memory(lfirst(cell), now);
	loader_forget_all();
	housekeeping_notice_progress(true);
}

static void
apply_some(Instant now)
{
	transaction_end();

	int32 origin = transaction_need()->origin;
	List *changes = changes_load(origin, &deferred);

	if (changes != NIL)
		apply(origin, changes, now);
	pending = list_length(changes) == CHANGES_AT_ONCE;
}

static void
step(void *now)
{
	watch(pg_atomic_read_u32(&shared_my_database()->changes));
	if (pending)
		apply_some(*(Instant *) now);
	transaction_end();
}

Applied
apply_changes(Instant now)
{
	pg_memory_barrier();
	if (has_looked && !pending && open_xids == NIL && retry_at == 0 &&
		pg_atomic_read_u32(&shared_my_database()->changes) == seen_counter)
		return APPLIED_ALL;
	if (now < retry_at)
		return APPLY_FAILED;

	retry_at = transaction_try(step, &now, "apply a change") ? 0 : now + RETRY_AFTER_ERROR;
	return retry_at ? APPLY_FAILED : pending ? APPLIED_SOME : APPLIED_ALL;
}

void
apply_deferred_changes(void)
{
	pending |= !rangeset_is_empty(&deferred);
	rangeset_clear(&deferred);
}

Instant
apply_next_wake(void)
{
	return retry_at || pending ? retry_at : NEVER;
}
