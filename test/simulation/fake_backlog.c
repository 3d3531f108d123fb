/*
 * fake_backlog.c
 *		Answers scheduler/backlog.h from the model of the tables.
 */
#include "compat.h"

#include "simulation.h"
#include "store/transaction.h"

static Tables *
begin_query(void *owner)
{
	store_read(1);
	return tables_of(((Subscription *) owner)->id);
}

int64
backlog_next_chunk(void *owner, int64 after, int64 before, RangeSet *numbers)
{
	const Tables *tables = begin_query(owner);
	ListCell *cell;

	foreach(cell, tables->chunks)
	{
		const Chunk *chunk = lfirst(cell);

		if (chunk->id > after && chunk->id < before)
		{
			rangeset_union(numbers, &chunk->numbers);
			return chunk->id;
		}
	}
	return 0;
}

int
backlog_read_events(void *owner, const RangeSet *numbers, int max, Entry *entries,
					int64 *stopped_at)
{
	EventScan *scan = transaction_scan();
	const EventRow *row;
	int count = 0;

	scan_seek(scan, numbers);
	for (int seen = 0; seen < max && (row = scan_next(scan)); seen++)
		if (interest_matches(&((Subscription *) owner)->options.interest, &row->envelope))
			entries[count++] = (Entry){row->ref, event_lane(row)};
	*stopped_at = scan->position;
	return count;
}

static StoredLane *
copy_lane(const StoredLane *lane)
{
	return memcpy(palloc(sizeof(StoredLane)), lane, sizeof(StoredLane));
}

List *
backlog_find_lanes(void *owner, const uint64 *keys, int nkeys)
{
	Tables *tables = begin_query(owner);
	List *found = NIL;

	for (int i = 0; i < nkeys; i++)
		if (lane_rows(tables, keys[i])->exists)
			found = lappend(found, copy_lane(&lane_rows(tables, keys[i])->lane));
	spend(list_length(found) * COST_OF_ROW_READ);
	return found;
}

typedef struct LaneOrder
{
	Instant due_at;
	int64 key;
} LaneOrder;

static bool
is_after(LaneOrder a, LaneOrder b)
{
	return a.due_at != b.due_at ? a.due_at > b.due_at : a.key > b.key;
}

List *
backlog_lanes_by_due(void *owner, Instant due_at, uint64 key, int max)
{
	Tables *tables = begin_query(owner);
	LaneOrder *first = palloc((max + 1) * sizeof(LaneOrder));
	Instant earliest = Max(due_at + 1, 1);
	uint64 width = NEVER - earliest; /* of the times that can still be among the first */
	int count = 0;
	List *found = NIL;

	for (int entity = 0; entity < tables->nentities; entity++)
	{
		if ((uint64) (tables->due_at[entity] - earliest) > width)
			continue;

		LaneOrder lane = {tables->due_at[entity] - 1, (int64) key_of(entity)};
		int at = count;

		if (!is_after(lane, (LaneOrder){due_at, (int64) key}))
			continue;
		for (; at > 0 && is_after(first[at - 1], lane); at--)
			first[at] = first[at - 1];
		first[at] = lane;
		count = Min(count + 1, max);
		if (count == max)
			width = first[max - 1].due_at + 1 - earliest;
	}
	for (int i = 0; i < count; i++)
		found = lappend(found, copy_lane(&lane_rows(tables, first[i].key)->lane));
	spend(count * COST_OF_ROW_READ);
	return found;
}

List *
backlog_read_parked(void *owner, const PlaceRange *ranges, int nranges, int max)
{
	Tables *tables = begin_query(owner);
	List *found = NIL;

	for (const PlaceRange *range = ranges; range < ranges + nranges; range++)
	{
		const LaneRows *rows = lane_rows(tables, range->lane);
		int64 end = Min(range->end_place, rows->capacity);
		int limit = list_length(found) + max;

		for (int64 at = range->first_place; at < end && list_length(found) < limit; at++)
		{
			if (rows->places[at] == 0)
				continue;
			found = lappend(found, palloc(sizeof(Place)));
			*(Place *) llast(found) = (Place){range->lane, at, rows->places[at]};
		}
	}
	spend(list_length(found) * COST_OF_ROW_READ);
	return found;
}
