/*
 * holds.h
 *		Keeps back each event that is uncommitted, or follows one of its entity
 *		that is.  What gets past is in order for each entity, and final.
 *
 * Like the scheduler, this knows nothing of tables.  The caller reads the
 * numbers that holds_wanted() names in ascending order, shows each row that
 * exists to holds_offer(), and then says how far it got with holds_advance().
 * Offers cannot be taken back: after an error between the first of them and
 * holds_advance(), start over from what is stored.
 */
#ifndef OUTBOX_HOLDS_H
#define OUTBOX_HOLDS_H

#include "nodes/pg_list.h"

#include "base/rangeset.h"

typedef struct Holds
{
	MemoryContext context;
	int64 read_to;	  /* all numbers up to this one have been read once */
	RangeSet again;	  /* those to read again: their transaction has ended */
	List *holders;	  /* a Holder for each open transaction */
	RangeSet settled; /* numbers that are done with; the caller clears it */
	RangeSet kept;	  /* held since holds_wanted() */
} Holds;

extern void holds_init(Holds *holds, MemoryContext context, int64 read_to, const RangeSet *held);
extern void holds_release(Holds *holds, bool (*is_open)(TransactionId xid));
extern void holds_wanted(Holds *holds, int64 horizon, RangeSet *numbers);
extern bool holds_offer(Holds *holds, int64 sequence, uint64 lane, TransactionId open_xid);
extern void holds_advance(Holds *holds, const RangeSet *numbers, int64 stopped_at);

/* The numbers that are held, or have not been read at all. */
extern void holds_add_unread(const Holds *holds, RangeSet *numbers);
extern int64 holds_count_spans(const Holds *holds);

#endif
