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

static bool
is_after(const StoredLane *lane, Instant due_at, uint64 key)
{
	return lane->due_at != due_at ? lane->due_at > due_at : (int64) lane->key > (int64) key;
}

List *
backlog_lanes_by_due(void *owner, Instant due_at, uint64 key, int max)
{
	Tables *tables = begin_query(owner);
	const StoredLane **first = palloc((max + 1) * sizeof(StoredLane *));
	int count = 0;
	List *found = NIL;

	for (const LaneRows *rows = tables->lanes; rows < tables->lanes + tables->nentities; rows++)
	{
		int at = count;

		if (!rows->exists || !is_after(&rows->lane, due_at, key))
			continue;
		for (; at > 0 && is_after(first[at - 1], rows->lane.due_at, rows->lane.key); at--)
			first[at] = first[at - 1];
		first[at] = &rows->lane;
		count = Min(count + 1, max);
	}
	for (int i = 0; i < count; i++)
		found = lappend(found, copy_lane(first[i]));
	spend(list_length(found) * COST_OF_ROW_READ);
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
