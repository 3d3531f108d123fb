/*
 * holds.c
 *		The events that wait for open transactions, tracked once for all
 *		subscribers.
 *
 * Each open transaction holds a set of numbers: its own events, and committed
 * ones that follow them in the same entity.  When it ends, those are simply read
 * again, before anything newer.  Then each is gone, or free to go, or held by
 * another transaction.
 */
#include "compat.h"

#include "access/transam.h"
#include "utils/memutils.h"

#include "reader/holds.h"

/* Past this many entities and spans, new events wait rather than memory grows. */
#define MOST_ENTITIES 1500000
#define MOST_SPANS 2000000

/* Numbers read again are taken this many spans at a time. */
#define SPANS_AT_ONCE 4096

/* simplehash wants a status member; borrowing two bits keeps a slot at 16 bytes. */
typedef struct EntitySlot
{
	uint64 lane;
	uint64 first : 62;
	uint64 status : 2;
} EntitySlot;

#define SH_PREFIX entities
#define SH_ELEMENT_TYPE EntitySlot
#define SH_KEY_TYPE uint64
#define SH_KEY lane
#define SH_HASH_KEY(table, key) ((uint32) (key))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline pg_attribute_unused()
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct Holder
{
	TransactionId xid;
	RangeSet numbers;
	entities_hash *entities; /* the lowest open number of each */
} Holder;

/* held is what was still held when read_to was stored. */
void
holds_init(Holds *holds, MemoryContext context, int64 read_to, const RangeSet *held)
{
	*holds = (Holds){.context = context, .read_to = read_to};
	holds->again = rangeset_in(context);
	holds->settled = rangeset_in(context);
	holds->kept = rangeset_in(context);
	rangeset_union(&holds->again, held);
}

/* Lets go of what ended transactions hold. */
void
holds_release(Holds *holds, bool (*is_open)(TransactionId xid))
{
	ListCell *cell;

	foreach(cell, holds->holders)
	{
		Holder *holder = lfirst(cell);

		if (is_open(holder->xid))
			continue;
		rangeset_union(&holds->again, &holder->numbers);
		rangeset_clear(&holder->numbers);
		entities_destroy(holder->entities);
		pfree(holder);
		holds->holders = foreach_delete_current(holds->holders, cell);
	}
}

int64
holds_count_spans(const Holds *holds)
{
	int64 nspans = holds->again.nspans;
	ListCell *cell;

	foreach(cell, holds->holders)
		nspans += ((const Holder *) lfirst(cell))->numbers.nspans;
	return nspans;
}

void
holds_add_unread(const Holds *holds, RangeSet *numbers)
{
	ListCell *cell;

	rangeset_union(numbers, &holds->again);
	foreach(cell, holds->holders)
		rangeset_union(numbers, &((const Holder *) lfirst(cell))->numbers);
	rangeset_add_span(numbers, holds->read_to + 1, SEQUENCE_END);
}

static bool
is_full(const Holds *holds)
{
	int64 nentities = 0;
	ListCell *cell;

	foreach(cell, holds->holders)
		nentities += ((const Holder *) lfirst(cell))->entities->members;
	return nentities > MOST_ENTITIES || holds_count_spans(holds) > MOST_SPANS;
}

/* Adds the numbers to read next.  Every row up to horizon that will ever exist, does. */
void
holds_wanted(Holds *holds, int64 horizon, RangeSet *numbers)
{
	if (holds->again.nspans > SPANS_AT_ONCE)
	{
		rangeset_union_below(numbers, &holds->again, holds->again.spans[SPANS_AT_ONCE].lo);
		return;
	}
	rangeset_union(numbers, &holds->again);
	if (!is_full(holds))
		rangeset_add_span(numbers, holds->read_to + 1, horizon + 1);
}

static Holder *
holder_for(Holds *holds, TransactionId xid)
{
	for (int i = list_length(holds->holders) - 1; i >= 0; i--)
		if (((Holder *) list_nth(holds->holders, i))->xid == xid)
			return list_nth(holds->holders, i);

	MemoryContext outer = MemoryContextSwitchTo(holds->context);
	Holder *holder = palloc(sizeof(Holder));

	holder->xid = xid;
	holder->numbers = rangeset_in(holds->context);
	holder->entities = entities_create(holds->context, 4, NULL);
	holds->holders = lappend(holds->holders, holder);
	MemoryContextSwitchTo(outer);
	return holder;
}

static Holder *
holder_ahead_of(const Holds *holds, int64 sequence, uint64 lane)
{
	ListCell *cell;

	foreach(cell, holds->holders)
	{
		Holder *holder = lfirst(cell);
		const EntitySlot *slot = entities_lookup(holder->entities, lane);

		if (slot && slot->first < sequence)
			return holder;
	}
	return NULL;
}

/*
 * Returns whether the event may go on.  open_xid is invalid if it is committed.
 * Each event is checked against every holder, so the caller keeps those few.
 *
 * A committed event that is held adds no entity: whatever follows it also
 * follows the open event that holds it.
 */
bool
holds_offer(Holds *holds, int64 sequence, uint64 lane, TransactionId open_xid)
{
	Holder *holder;

	if (TransactionIdIsValid(open_xid))
	{
		bool found;

		holder = holder_for(holds, open_xid);

		EntitySlot *slot = entities_insert(holder->entities, lane, &found);

		if (!found || sequence < slot->first)
			slot->first = sequence;
	}
	else if (!(holder = holder_ahead_of(holds, sequence, lane)))
		return true;

	rangeset_add(&holder->numbers, sequence);
	rangeset_add(&holds->kept, sequence);
	return false;
}

/* All rows among numbers that are below stopped_at have been offered. */
void
holds_advance(Holds *holds, const RangeSet *numbers, int64 stopped_at)
{
	RangeSet done = rangeset_empty();

	rangeset_union_below(&done, numbers, stopped_at);
	if (rangeset_is_empty(&done))
		return;

	int64 end = done.spans[done.nspans - 1].hi;

	holds->read_to = Max(holds->read_to, end - 1);
	rangeset_remove_below(&holds->again, end);
	rangeset_subtract(&done, &holds->kept);
	rangeset_union(&holds->settled, &done);
	rangeset_clear(&holds->kept);
	rangeset_clear(&done);
}
