/*
 * tables.c
 *		A model of the relay's tables.  It refuses what the real ones could not hold.
 */
#include "compat.h"

#include "utils/memutils.h"

#include "simulation.h"

Tables *
tables_of(int64 subscriber)
{
	return &world.store->tables[subscriber];
}

static Chunk *
make_chunk(int64 id)
{
	Chunk *chunk = palloc(sizeof(Chunk));

	chunk->id = id;
	chunk->numbers = rangeset_empty();
	return chunk;
}

static RangeSet
copy_set(const RangeSet *set)
{
	RangeSet copy = rangeset_empty();

	rangeset_assign(&copy, set);
	return copy;
}

static void
copy_tables(Tables *copy, const Tables *tables)
{
	const Position *position = &tables->position;
	ListCell *cell;

	copy->state = tables->state;
	copy->position =
		(Position){copy_set(&position->scope), position->trails, copy_set(&position->unrouted)};
	foreach(cell, tables->chunks)
	{
		const Chunk *chunk = lfirst(cell);

		copy->chunks = lappend(copy->chunks, make_chunk(chunk->id));
		rangeset_union(&((Chunk *) llast(copy->chunks))->numbers, &chunk->numbers);
	}
	copy->nentities = tables->state.nlanes > 0 ? tables->nentities : 0;
	copy->lanes = palloc0(copy->nentities * sizeof(LaneRows));
	copy->due_at = palloc0(copy->nentities * sizeof(Instant));
	for (int entity = 0; entity < copy->nentities; entity++)
	{
		const LaneRows *rows = &tables->lanes[entity];
		size_t size = rows->capacity * sizeof(int64);

		if (!rows->exists)
			continue;
		copy->lanes[entity] = *rows;
		copy->due_at[entity] = tables->due_at[entity];
		copy->lanes[entity].places = size ? memcpy(palloc(size), rows->places, size) : NULL;
	}
}

Store *
store_copy(const Store *store)
{
	MemoryContext context = AllocSetContextCreate(world.context, "store", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(context);
	Store *copy = palloc(sizeof(Store));

	*copy = (Store){.context = context,
					.read_to = store->read_to,
					.held = copy_set(&store->held),
					.unswept = copy_set(&store->unswept),
					.expired = copy_set(&store->expired),
					.applied = copy_set(&store->applied),
					.tables = palloc0(world.most.subscribers * sizeof(Tables))};
	for (int i = 0; i < world.most.subscribers; i++)
		copy_tables(&copy->tables[i], store->tables ? &store->tables[i] : &(Tables){0});
	MemoryContextSwitchTo(outer);
	return copy;
}

/* No crash will undo what is stored now. */
void
store_flush(void)
{
	if (!world.durable)
		return;
	MemoryContextDelete(world.durable->context);
	world.durable = store_copy(world.store);
}

/* As outbox.unread(). */
RangeSet
store_unread(void)
{
	RangeSet unread = copy_set(&world.store->held);

	rangeset_add_span(&unread, world.store->read_to + 1, SEQUENCE_END);
	return unread;
}

/* The ChangeRows with these ids, or with NULL all, those of open transactions too. */
List *
store_changes(const RangeSet *ids)
{
	RangeSet all = rangeset_span(0, list_length(world.changes));
	RangeSet left = rangeset_difference(&all, &world.store->applied);
	List *rows = NIL;

	if (ids)
		left = rangeset_intersection(&left, ids);
	foreach_number(id, &left) if (!((ChangeRow *) list_nth(world.changes, (int) id))->rolled_back)
		rows = lappend(rows, list_nth(world.changes, (int) id));
	return rows;
}

bool
store_has_change(const SimSubscriber *subscriber, ChangeKind kind)
{
	const List *rows = store_changes(NULL);
	ListCell *cell;

	foreach(cell, rows)
	{
		const Change *change = &((ChangeRow *) lfirst(cell))->change;

		if (change->subscriber == subscriber->id && change->kind == kind)
			return true;
	}
	return false;
}

static void *
enlarge(void *array, size_t size, int old_length, int length)
{
	char *larger = repalloc(array, length * size);

	memset(larger + old_length * size, 0, (length - old_length) * size);
	return larger;
}

/* The result is good until the next call. */
LaneRows *
lane_rows(Tables *tables, uint64 key)
{
	int entity = entity_of(key);

	if (entity >= tables->nentities)
	{
		int nentities = Min(2 * entity + 1, world.most.entities);

		tables->lanes = enlarge(tables->lanes, sizeof(LaneRows), tables->nentities, nentities);
		tables->due_at = enlarge(tables->due_at, sizeof(Instant), tables->nentities, nentities);
		tables->nentities = nentities;
	}
	return &tables->lanes[entity];
}

/* Call it when a lane changes.  0 means that there is none, so 1 is added to each time. */
void
tables_note_due(Tables *tables, const LaneRows *rows)
{
	tables->due_at[rows - tables->lanes] = rows->exists ? rows->lane.due_at + 1 : 0;
}

void
tables_set_position(Tables *tables, const Position *position)
{
	tables->position.trails = position->trails;
	rangeset_assign(&tables->position.scope, &position->scope);
	rangeset_assign(&tables->position.unrouted, &position->unrouted);
}

void
tables_edit_chunk(Tables *tables, const ChunkEdit *edit)
{
	MemoryContext outer = MemoryContextSwitchTo(world.store->context);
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
	else
		require(block_start(chunk->numbers.spans[0].lo) ==
					block_start(chunk->numbers.spans[chunk->numbers.nspans - 1].hi - 1),
				"a chunk reaches across two blocks");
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
	if (place->place >= rows->capacity || rows->places[place->place] != place->sequence)
		return;
	rows->places[place->place] = 0;
	rows->nparked--;
}

static void
write_lane(Tables *tables, const Lane *lane)
{
	StoredLane stored;
	bool exists = journal_describe_lane(lane, &stored);
	LaneRows *rows = lane_rows(tables, stored.key);

	require(exists || rows->nparked == 0, "a lane is deleted with events still parked");
	require(stored.is_stored == rows->exists, "the relay is wrong about whether a lane is stored");
	tables->state.nlanes += exists - rows->exists;
	rows->exists = exists;
	rows->lane = stored;
	tables_note_due(tables, rows);

	/* These are the lane's own copies, which do not outlive it. */
	rows->lane.failure.error = stored.failure.error ? "stored error" : NULL;
	rows->lane.failure.response = NULL;
}

static void
write_progress(Tables *tables, const Feed *feed)
{
	const Subscription *subscription = feed->owner;
	FeedState *state = &tables->state;

	state->down = pace_is_down(&feed->pace);
	state->answering = !feed->journal.failed && (state->answering || feed->journal.delivered > 0);
	state->slow = feed->pace.slow;
	state->lessons = pace_lessons(&feed->pace);
	state->disabled = feed->disabled;
	state->retry_after_until = feed->pace.retry_after_until;
	state->rate_from = feed->pace.rate_from;
	if (subscription->position_changed)
		tables_set_position(tables, &subscription->position);
}

/* Returns about how many rows the real store would write. */
int
tables_apply_journal(const Feed *feed)
{
	const Journal *journal = &feed->journal;
	Tables *tables = tables_of(((Subscription *) feed->owner)->id);
	ListCell *cell;

	foreach(cell, journal->chunks)
		tables_edit_chunk(tables, lfirst(cell));
	foreach(cell, journal->parked)
		insert_place(lane_rows(tables, ((Place *) lfirst(cell))->lane), lfirst(cell));
	foreach(cell, journal->unparked)
		delete_place(lane_rows(tables, ((Place *) lfirst(cell))->lane), lfirst(cell));
	foreach(cell, journal->lanes)
		write_lane(tables, lfirst(cell));
	if (journal->progress_changed || journal->parked != NIL || journal->unparked != NIL)
		write_progress(tables, feed);
	return list_length(journal->chunks) + list_length(journal->parked) +
		   list_length(journal->unparked) + 2 * list_length(journal->lanes) +
		   journal->progress_changed + (journal->delivered > 0);
}

static void
count_parked(const Tables *tables, int *copies)
{
	for (const LaneRows *rows = tables->lanes; rows < tables->lanes + tables->nentities; rows++)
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
}

static void
count_changes(const SimSubscriber *subscriber, int *copies)
{
	const List *rows = store_changes(NULL);
	ListCell *cell;

	foreach(cell, rows)
	{
		const ChangeRow *row = lfirst(cell);
		ChangeKind kind = row->change.kind;

		if (row->change.subscriber == subscriber->id && (kind == CHANGE_ADD || kind == CHANGE_SKIP))
			foreach_number(sequence, &row->numbers) copies[sequence] =
				kind == CHANGE_ADD ? copies[sequence] + 1 : 0;
	}
}

/* How often a relay that started now would send each event that is wanted, by sequence. */
int *
store_count_copies(const SimSubscriber *subscriber)
{
	const Tables *tables = tables_of(subscriber->id);
	const Position *position = &tables->position;
	int *copies = palloc0((world.nevents + 1) * sizeof(int));
	RangeSet emitted = rangeset_span(1, world.nevents + 1);
	RangeSet unread = store_unread();
	RangeSet unrouted =
		position->trails ? position->unrouted : rangeset_intersection(&position->scope, &unread);
	ListCell *cell;

	unrouted = rangeset_intersection(&unrouted, &emitted);
	foreach_number(sequence, &unrouted) copies[sequence]++;
	foreach(cell, tables->chunks)
		foreach_number(sequence, &((Chunk *) lfirst(cell))->numbers) copies[sequence]++;
	count_parked(tables, copies);
	count_changes(subscriber, copies);
	return copies;
}
