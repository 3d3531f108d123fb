/*
 * store.c
 *		A model of the tables.  It answers backlog.h, applies journals, and
 *		refuses what the real tables could not hold.
 */
#include "compat.h"

#include "utils/memutils.h"

#include "simulation.h"

Tables *
tables_of(const Subscriber *subscriber)
{
	return &world.store->tables[subscriber->index];
}

static Chunk *
make_chunk(int64 id)
{
	Chunk *chunk = palloc(sizeof(Chunk));

	chunk->id = id;
	chunk->numbers = rangeset_empty();
	return chunk;
}

static void
copy_tables(Tables *copy, const Tables *tables)
{
	ListCell *cell;

	copy->state = tables->state;
	foreach(cell, tables->chunks)
	{
		const Chunk *chunk = lfirst(cell);

		copy->chunks = lappend(copy->chunks, make_chunk(chunk->id));
		rangeset_union(&((Chunk *) llast(copy->chunks))->numbers, &chunk->numbers);
	}
	copy->lanes = palloc0(world.nentities * sizeof(LaneRows));
	for (int entity = 0; entity < world.nentities; entity++)
	{
		const LaneRows *rows = &tables->lanes[entity];
		size_t size = rows->capacity * sizeof(int64);

		if (!rows->exists)
			continue;
		copy->lanes[entity] = *rows;
		copy->lanes[entity].places = size ? memcpy(palloc(size), rows->places, size) : NULL;
	}
}

Store *
store_copy(const Store *store)
{
	MemoryContext context = AllocSetContextCreate(world.context, "store", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(context);
	Store *copy = palloc0(sizeof(Store));

	copy->context = context;
	copy->read_to = store->read_to;
	copy->held = rangeset_in(context);
	rangeset_union(&copy->held, &store->held);
	for (int i = 0; i < world.nsubscribers; i++)
		copy_tables(&copy->tables[i], &store->tables[i]);
	MemoryContextSwitchTo(outer);
	return copy;
}

/* No crash will undo what is stored now. */
void
store_flush(void)
{
	if (world.durable)
		MemoryContextDelete(world.durable->context);
	world.durable = store_copy(world.store);
}

/* Whether the event has been routed, as far as the store knows. */
bool
store_has_read(int64 sequence)
{
	return sequence <= world.store->read_to && !rangeset_contains(&world.store->held, sequence);
}

void
store_edit_chunk(const Subscriber *subscriber, const ChunkEdit *edit)
{
	MemoryContext outer = MemoryContextSwitchTo(world.store->context);
	Tables *tables = tables_of(subscriber);
	int at = 0;

	while (at < list_length(tables->chunks) &&
		   ((Chunk *) list_nth(tables->chunks, at))->id < edit->id)
		at++;
	if (at == list_length(tables->chunks) ||
		((Chunk *) list_nth(tables->chunks, at))->id > edit->id)
		tables->chunks = list_insert_nth(tables->chunks, at, make_chunk(edit->id));

	Chunk *chunk = list_nth(tables->chunks, at);

	rangeset_union(&chunk->numbers, &edit->added);
	rangeset_subtract(&chunk->numbers, &edit->removed);
	if (rangeset_is_empty(&chunk->numbers))
		tables->chunks = list_delete_nth_cell(tables->chunks, at);
	tables->state.last_chunk = tables->chunks ? ((Chunk *) llast(tables->chunks))->id : 0;
	MemoryContextSwitchTo(outer);
}

static void
insert_place(LaneRows *rows, const Place *place)
{
	if (place->place >= rows->capacity)
	{
		int capacity = (int) place->place * 2 + 1;
		int64 *places = MemoryContextAllocZero(world.store->context, capacity * sizeof(int64));

		for (int i = 0; i < rows->capacity; i++)
			places[i] = rows->places[i];
		rows->places = places;
		rows->capacity = capacity;
	}
	require(rows->places[place->place] == 0, "two events are parked in one place");
	rows->places[place->place] = place->sequence;
	rows->nparked++;
	world.parked++;
}

static void
delete_place(LaneRows *rows, const Place *place)
{
	/* An operator may have been quicker. */
	if (place->place >= rows->capacity || rows->places[place->place] == 0)
		return;
	rows->places[place->place] = 0;
	rows->nparked--;
}

static void
write_lane(Tables *tables, const Lane *lane)
{
	StoredLane stored;
	bool exists = journal_describe_lane(lane, &stored);
	LaneRows *rows = &tables->lanes[entity_of(stored.key)];

	require(exists || rows->nparked == 0, "a lane is deleted with events still parked");
	tables->state.nlanes += exists - rows->exists;
	rows->exists = exists;
	rows->lane = stored;

	/* These are the lane's own copies, which do not outlive it. */
	rows->lane.failure.error = stored.failure.error ? "stored error" : NULL;
	rows->lane.failure.response = NULL;
}

void
store_apply(const Feed *feed)
{
	const Journal *journal = &feed->journal;
	Tables *tables = tables_of(feed->owner);
	ListCell *cell;

	foreach(cell, journal->chunks)
		store_edit_chunk(feed->owner, lfirst(cell));
	foreach(cell, journal->parked)
		insert_place(&tables->lanes[entity_of(((Place *) lfirst(cell))->lane)], lfirst(cell));
	foreach(cell, journal->unparked)
		delete_place(&tables->lanes[entity_of(((Place *) lfirst(cell))->lane)], lfirst(cell));
	foreach(cell, journal->lanes)
		write_lane(tables, lfirst(cell));
	if (journal->progress_changed)
	{
		tables->state.down = pace_is_down(&feed->pace);
		tables->state.disabled = feed->disabled;
		tables->state.retry_after_until = feed->pace.retry_after_until;
	}
}

/* How often a relay that started now would send each event, by sequence. */
int *
store_count_copies(const Subscriber *subscriber)
{
	const Tables *tables = tables_of(subscriber);
	int *copies = palloc0((world.nevents + 1) * sizeof(int));
	ListCell *cell;

	for (int sequence = 1; sequence <= world.nevents; sequence++)
		copies[sequence] = !store_has_read(sequence);
	foreach(cell, tables->chunks)
	{
		const RangeSet *numbers = &((Chunk *) lfirst(cell))->numbers;

		for (int i = 0; i < numbers->nspans; i++)
			for (int64 sequence = numbers->spans[i].lo; sequence < numbers->spans[i].hi; sequence++)
				copies[sequence]++;
	}
	for (const LaneRows *rows = tables->lanes; rows < tables->lanes + world.nentities; rows++)
	{
		for (int place = 0; rows->nparked > 0 && place < rows->capacity; place++)
		{
			if (rows->places[place] == 0)
				continue;
			require(rows->exists && place >= rows->lane.first_place && place < rows->lane.end_place,
					"parked event %d is an orphan", (int) rows->places[place]);
			copies[rows->places[place]]++;
		}
	}
	return copies;
}

static const Tables *
begin_query(void *owner)
{
	world.queries++;
	if (chance(world.faults))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("the store is locked"));
	return tables_of(owner);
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
	int count = 0;

	begin_query(owner);
	for (int i = 0; i < numbers->nspans; i++)
	{
		for (int64 sequence = numbers->spans[i].lo; sequence < numbers->spans[i].hi; sequence++)
		{
			*stopped_at = sequence;
			if (max-- == 0)
				return count;
			if (is_wanted(owner, sequence))
				entries[count++] = (Entry){.event.sequence = sequence,
										   .lane = key_of(world.events[sequence].entity)};
		}
	}
	*stopped_at = SEQUENCE_END;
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
	const Tables *tables = begin_query(owner);
	List *found = NIL;

	for (int i = 0; i < nkeys; i++)
		if (tables->lanes[entity_of(keys[i])].exists)
			found = lappend(found, copy_lane(&tables->lanes[entity_of(keys[i])].lane));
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
	const Tables *tables = begin_query(owner);
	const StoredLane **first = palloc((max + 1) * sizeof(StoredLane *));
	int count = 0;
	List *found = NIL;

	for (const LaneRows *rows = tables->lanes; rows < tables->lanes + world.nentities; rows++)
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
	return found;
}

List *
backlog_read_parked(void *owner, const PlaceRange *ranges, int nranges, int max)
{
	const Tables *tables = begin_query(owner);
	List *found = NIL;

	for (const PlaceRange *range = ranges; range < ranges + nranges; range++)
	{
		const LaneRows *rows = &tables->lanes[entity_of(range->lane)];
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
	return found;
}
