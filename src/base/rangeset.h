/*
 * rangeset.h
 *		A set of sequence numbers, kept as sorted ranges: int8multirange, but
 *		changeable in place.
 */
#ifndef OUTBOX_RANGESET_H
#define OUTBOX_RANGESET_H

#define SEQUENCE_END PG_INT64_MAX

/* The numbers from lo up to, but not including, hi. */
typedef struct Span
{
	int64 lo;
	int64 hi;
} Span;

typedef struct RangeSet
{
	Span *spans; /* ascending, with a gap between any two */
	int nspans;
	int capacity;
	MemoryContext context;
} RangeSet;

/* These make a set in the current context. */
extern RangeSet rangeset_span(int64 lo, int64 hi);
extern RangeSet rangeset_difference(const RangeSet *set, const RangeSet *other);
extern RangeSet rangeset_intersection(const RangeSet *set, const RangeSet *other);

/* The set, with each span widened to whole blocks of this size. */
extern RangeSet rangeset_in_blocks(const RangeSet *set, int64 size);
extern RangeSet rangeset_complement(const RangeSet *set);

extern void rangeset_clear(RangeSet *set);
extern void rangeset_assign(RangeSet *set, const RangeSet *other);
extern void rangeset_add_span(RangeSet *set, int64 lo, int64 hi);
extern void rangeset_remove_below(RangeSet *set, int64 bound);
extern void rangeset_union(RangeSet *set, const RangeSet *other);
extern void rangeset_union_below(RangeSet *set, const RangeSet *other, int64 bound);
extern void rangeset_subtract(RangeSet *set, const RangeSet *other);
extern bool rangeset_contains(const RangeSet *set, int64 number);

/* The first run of numbers in set and not in other.  If there is none, lo is SEQUENCE_END. */
extern Span rangeset_first_outside(const RangeSet *set, const RangeSet *other);
extern int64 rangeset_size(const RangeSet *set);

/* An empty set, which will grow in that context. */
static inline RangeSet
rangeset_in(MemoryContext context)
{
	return (RangeSet){.context = context};
}

static inline RangeSet
rangeset_empty(void)
{
	return rangeset_in(CurrentMemoryContext);
}

static inline void
rangeset_add(RangeSet *set, int64 number)
{
	rangeset_add_span(set, number, number + 1);
}

static inline bool
rangeset_is_empty(const RangeSet *set)
{
	return set->nspans == 0;
}

#endif
