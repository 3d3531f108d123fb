/*
 * rangesets.c
 *		Checks random operations on RangeSets against arrays of bools.
 */
#include "compat.h"

#include "simulation.h"

#define SIZE 200

typedef struct Pair
{
	RangeSet set;
	bool bits[SIZE];
} Pair;

static void
compare(const Pair *pair, int64 base)
{
	const RangeSet *set = &pair->set;
	RangeSet others = rangeset_complement(set);
	int64 size = 0;

	for (int i = 0; i < set->nspans; i++)
		require(set->spans[i].lo < set->spans[i].hi &&
					(i == 0 || set->spans[i - 1].hi < set->spans[i].lo),
				"span %d is empty, or touches the one before", i);
	require(rangeset_is_empty(set) ||
				(set->spans[0].lo >= base && set->spans[set->nspans - 1].hi <= base + SIZE),
			"the set has numbers that were never added");
	for (int i = 0; i < SIZE; i++)
	{
		require(rangeset_contains(set, base + i) == pair->bits[i], "the set is wrong about %d", i);
		require(rangeset_contains(&others, base + i) != pair->bits[i],
				"the complement is wrong about %d", i);
		size += pair->bits[i];
	}
	require(rangeset_size(set) == size && rangeset_size(&others) == SEQUENCE_END - size,
			"a size is wrong");
	rangeset_clear(&others);
}

static void
check_first_outside(const Pair *pair, const Pair *other, int64 base)
{
	Span span = rangeset_first_outside(&pair->set, &other->set);
	int lo = 0;

	while (lo < SIZE && !(pair->bits[lo] && !other->bits[lo]))
		lo++;

	int hi = lo;

	while (hi < SIZE && pair->bits[hi] && !other->bits[hi])
		hi++;
	require(lo == SIZE ? span.lo == SEQUENCE_END : span.lo == base + lo && span.hi == base + hi,
			"the first run outside is not from %d to %d", lo, hi);
}

static void
check_blocks(const Pair *pair, int64 base)
{
	int64 size = 1 + roll(20);
	RangeSet blocks = rangeset_in_blocks(&pair->set, size);
	RangeSet expected = rangeset_empty();

	for (int i = 0; i < SIZE; i++)
	{
		int64 start = base + i - (base + i) % size;

		if (pair->bits[i])
			rangeset_add_span(&expected, start, start + Min(size, SEQUENCE_END - start));
	}
	require(blocks.nspans == expected.nspans &&
				(blocks.nspans == 0 ||
				 memcmp(blocks.spans, expected.spans, blocks.nspans * sizeof(Span)) == 0),
			"the blocks of %d are wrong", (int) size);
	rangeset_clear(&blocks);
	rangeset_clear(&expected);
}

static void
change(Pair *pair, const Pair *other, int64 base)
{
	int at = (int) roll(SIZE);
	int end = at - 1 + (int) roll(chance(0.9) ? 5 : SIZE);

	end = Min(end, SIZE);
	switch (roll(40))
	{
		case 0:
			rangeset_remove_below(&pair->set, base + at);
			memset(pair->bits, 0, at * sizeof(bool));
			break;
		case 1:
			rangeset_union(&pair->set, &other->set);
			for (int i = 0; i < SIZE; i++)
				pair->bits[i] |= other->bits[i];
			break;
		case 2:
			rangeset_union_below(&pair->set, &other->set, base + at);
			for (int i = 0; i < at; i++)
				pair->bits[i] |= other->bits[i];
			break;
		case 3:
		case 4:
			if (chance(0.5))
				rangeset_subtract(&pair->set, &other->set);
			else
				pair->set = rangeset_difference(&pair->set, &other->set);
			for (int i = 0; i < SIZE; i++)
				pair->bits[i] &= !other->bits[i];
			break;
		case 5:
			rangeset_add(&pair->set, base + at);
			pair->bits[at] = true;
			break;
		case 6:
			pair->set = rangeset_intersection(&pair->set, &other->set);
			for (int i = 0; i < SIZE; i++)
				pair->bits[i] &= other->bits[i];
			break;
		case 7:
			rangeset_assign(&pair->set, &other->set);
			memcpy(pair->bits, other->bits, sizeof(pair->bits));
			break;
		case 8:
			pair->set = rangeset_span(base + at, base + end);
			for (int i = 0; i < SIZE; i++)
				pair->bits[i] = i >= at && i < end;
			break;
		default:
			rangeset_add_span(&pair->set, base + at, base + end);
			for (int i = at; i < end; i++)
				pair->bits[i] = true;
	}
}

void
check_rangesets(int64 seed)
{
	Pair pairs[2] = {0};
	int64 base = seed % 2 ? 1 : SEQUENCE_END - SIZE;

	world.dice = seed;
	for (int i = 0; i < 2; i++)
		pairs[i].set = rangeset_empty();
	for (int step = 0; step < 500; step++)
	{
		int i = (int) roll(2);

		change(&pairs[i], &pairs[1 - i], base);
		compare(&pairs[i], base);
		check_first_outside(&pairs[i], &pairs[1 - i], base);
		check_blocks(&pairs[i], base);
	}
}
