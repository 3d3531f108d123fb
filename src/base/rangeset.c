/*
 * rangeset.c
 *		Sets of sequence numbers.  Adding near the top is the common case, and
 *		is cheap; operations on two sets are linear.
 */
#include "compat.h"

#include "base/rangeset.h"

void
rangeset_clear(RangeSet *set)
{
	if (set->spans)
		pfree(set->spans);
	*set = rangeset_in(set->context);
}

/* The index of the first span that ends at or after number. */
static int
first_reaching(const RangeSet *set, int64 number)
{
	int low = 0;
	int high = set->nspans;

	if (high > 0 && set->spans[high - 1].lo <= number)
		low = high - 1;
	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (set->spans[middle].hi < number)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void
make_room(RangeSet *set)
{
	if (set->spans && set->nspans < set->capacity)
		return;

	int capacity = Max(4, set->capacity * 2);

	set->spans = set->spans ? repalloc(set->spans, capacity * sizeof(Span)) :
							  MemoryContextAlloc(set->context, capacity * sizeof(Span));
	set->capacity = capacity;
}

void
rangeset_add_span(RangeSet *set, int64 lo, int64 hi)
{
	if (lo >= hi)
		return;

	make_room(set);

	int first = first_reaching(set, lo);
	int end = first;

	for (; end < set->nspans && set->spans[end].lo <= hi; end++)
	{
		lo = Min(lo, set->spans[end].lo);
		hi = Max(hi, set->spans[end].hi);
	}
	if (end != first + 1)
	{
		memmove(&set->spans[first + 1], &set->spans[end], (set->nspans - end) * sizeof(Span));
		set->nspans += first + 1 - end;
	}
	set->spans[first] = (Span){lo, hi};
}

void
rangeset_remove_below(RangeSet *set, int64 bound)
{
	int first = first_reaching(set, bound);

	if (first < set->nspans && set->spans[first].hi == bound)
		first++;
	if (first == set->nspans)
	{
		rangeset_clear(set);
		return;
	}
	set->nspans -= first;
	memmove(set->spans, &set->spans[first], set->nspans * sizeof(Span));
	set->spans[0].lo = Max(set->spans[0].lo, bound);
}

/* Adds the numbers of other that are below bound. */
void
rangeset_union_below(RangeSet *set, const RangeSet *other, int64 bound)
{
	if (rangeset_is_empty(other))
		return;

	/* Only the spans from where other begins have to move. */
	int kept = first_reaching(set, other->spans[0].lo);
	int nmoved = set->nspans - kept;
	Span *moved = palloc(nmoved * sizeof(Span));
	int next = 0;

	for (int i = 0; i < nmoved; i++)
		moved[i] = set->spans[kept + i];
	set->nspans = kept;
	for (int i = 0; i < other->nspans && other->spans[i].lo < bound; i++)
	{
		for (; next < nmoved && moved[next].lo < other->spans[i].lo; next++)
			rangeset_add_span(set, moved[next].lo, moved[next].hi);
		rangeset_add_span(set, other->spans[i].lo, Min(other->spans[i].hi, bound));
	}
	for (; next < nmoved; next++)
		rangeset_add_span(set, moved[next].lo, moved[next].hi);
	pfree(moved);
}

void
rangeset_union(RangeSet *set, const RangeSet *other)
{
	rangeset_union_below(set, other, SEQUENCE_END);
}

static void
add_difference(RangeSet *result, const RangeSet *set, const RangeSet *other)
{
	for (int i = 0; i < set->nspans; i++)
	{
		Span span = set->spans[i];

		for (int j = first_reaching(other, span.lo);
			 j < other->nspans && other->spans[j].lo < span.hi; j++)
		{
			rangeset_add_span(result, span.lo, other->spans[j].lo);
			span.lo = other->spans[j].hi;
		}
		rangeset_add_span(result, span.lo, span.hi);
	}
}

void
rangeset_subtract(RangeSet *set, const RangeSet *other)
{
	RangeSet rest = rangeset_in(set->context);

	add_difference(&rest, set, other);
	rangeset_clear(set);
	*set = rest;
}

RangeSet
rangeset_difference(const RangeSet *set, const RangeSet *other)
{
	RangeSet rest = rangeset_empty();

	add_difference(&rest, set, other);
	return rest;
}

RangeSet
rangeset_intersection(const RangeSet *set, const RangeSet *other)
{
	RangeSet both = rangeset_empty();

	for (const Span *span = set->spans; span < set->spans + set->nspans; span++)
		for (int j = first_reaching(other, span->lo);
			 j < other->nspans && other->spans[j].lo < span->hi; j++)
			rangeset_add_span(&both, Max(span->lo, other->spans[j].lo),
							  Min(span->hi, other->spans[j].hi));
	return both;
}

Span
rangeset_first_outside(const RangeSet *set, const RangeSet *other)
{
	for (int i = 0; i < set->nspans; i++)
	{
		Span span = set->spans[i];
		int j = first_reaching(other, span.lo);

		if (j < other->nspans && other->spans[j].lo <= span.lo)
			span.lo = other->spans[j++].hi;
		if (j < other->nspans)
			span.hi = Min(span.hi, other->spans[j].lo);
		if (span.lo < span.hi)
			return span;
	}
	return (Span){SEQUENCE_END, SEQUENCE_END};
}

RangeSet
rangeset_in_blocks(const RangeSet *set, int64 size)
{
	RangeSet blocks = rangeset_empty();

	for (const Span *span = set->spans; span < set->spans + set->nspans; span++)
	{
		int64 last_block = span->hi - 1 - (span->hi - 1) % size;

		rangeset_add_span(&blocks, span->lo - span->lo % size,
						  last_block + Min(size, SEQUENCE_END - last_block));
	}
	return blocks;
}

void
rangeset_assign(RangeSet *set, const RangeSet *other)
{
	Assert(set != other);
	set->nspans = 0;
	rangeset_union(set, other);
}

RangeSet
rangeset_complement(const RangeSet *set)
{
	RangeSet all = rangeset_span(0, SEQUENCE_END);

	rangeset_subtract(&all, set);
	return all;
}

RangeSet
rangeset_span(int64 lo, int64 hi)
{
	RangeSet set = rangeset_empty();

	rangeset_add_span(&set, lo, hi);
	return set;
}

bool
rangeset_contains(const RangeSet *set, int64 number)
{
	int i = first_reaching(set, number);

	return i < set->nspans && set->spans[i].lo <= number && number < set->spans[i].hi;
}

int64
rangeset_size(const RangeSet *set)
{
	int64 size = 0;

	for (int i = 0; i < set->nspans; i++)
		size += set->spans[i].hi - set->spans[i].lo;
	return size;
}
