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
change(Pair *pair, const Pair *other, int64 base)
{
	int at = (int) roll(SIZE);
	int end = at - 1 + (int) roll(chance(0.9) ? 5 : SIZE);

	end = Min(end, SIZE);
	switch (roll(20))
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
	}
}
