/*
 * journal.c
 *		Notes each change to a feed until the store has it.
 */
#include "compat.h"

#include "utils/memutils.h"

#include "scheduler/journal.h"
#include "scheduler/lane.h"

/* Keeps the journal small, and the pause while it is written short. */
#define MOST_ROWS 2048

static void
touch(Feed *feed)
{
	if (feed->journal.changed)
		return;
	dlist_push_tail(&scheduler.changed, &feed->journal.node);
	feed->journal.acknowledged = rangeset_in(scheduler.journal_context);
	feed->journal.changed = true;
}

static void *
append(Feed *feed, List **list, void *row)
{
	MemoryContext outer = MemoryContextSwitchTo(scheduler.journal_context);

	*list = lappend(*list, row);
	MemoryContextSwitchTo(outer);
	touch(feed);
	if (list != &feed->journal.chunks && ++scheduler.journal_rows >= MOST_ROWS)
		scheduler.needs_saving = true;
	return row;
}

/* Asks for a save, and for a turn after it.  Asking for a turn now would spin while saves fail. */
void
journal_await(Feed *feed)
{
	touch(feed);
	scheduler.needs_saving = true;
}

bool
journal_is_full(void)
{
	return scheduler.journal_rows >= MOST_ROWS;
}

void
journal_progress(Feed *feed)
{
	feed->journal.progress_changed = true;
	touch(feed);
}

void
journal_acknowledged(Feed *feed, int64 sequence)
{
	journal_progress(feed);
	rangeset_add(&feed->journal.acknowledged, sequence);
	feed->journal.delivered++;
}

ChunkEdit *
journal_chunk(Feed *feed, int64 id)
{
	ChunkEdit *edit;

	for (int i = list_length(feed->journal.chunks) - 1; i >= 0; i--)
	{
		edit = list_nth(feed->journal.chunks, i);
		if (edit->id == id)
			return edit;
	}
	edit = MemoryContextAlloc(scheduler.journal_context, sizeof(ChunkEdit));
	edit->id = id;
	edit->added = rangeset_in(scheduler.journal_context);
	edit->removed = rangeset_in(scheduler.journal_context);
	return append(feed, &feed->journal.chunks, edit);
}

void
journal_lane(Feed *feed, Lane *lane)
{
	if (!lane->changed)
		append(feed, &feed->journal.lanes, lane);
	lane->changed = true;
}

static void
append_place(Feed *feed, List **list, Lane *lane, int64 place, int64 sequence)
{
	Place *row = MemoryContextAlloc(scheduler.journal_context, sizeof(Place));

	*row = (Place){lane->key, place, sequence};
	append(feed, list, row);
	journal_lane(feed, lane);
}

void
journal_park(Feed *feed, Lane *lane, int64 place, int64 sequence)
{
	append_place(feed, &feed->journal.parked, lane, place, sequence);
}

void
journal_unpark(Feed *feed, Lane *lane, int64 place, int64 sequence)
{
	append_place(feed, &feed->journal.unparked, lane, place, sequence);
}

void
journal_dead(Feed *feed, const Failure *failure)
{
	append(feed, &feed->journal.dead, failure_copy(failure, scheduler.journal_context));
}

/* The copy is one allocation. */
Failure *
failure_copy(const Failure *failure, MemoryContext context)
{
	size_t error_size = failure->error ? strlen(failure->error) + 1 : 0;
	size_t response_size = failure->response ? strlen(failure->response) + 1 : 0;
	Failure *copy = MemoryContextAlloc(context, sizeof(Failure) + error_size + response_size);
	char *texts = (char *) (copy + 1);

	*copy = *failure;
	if (failure->error)
		copy->error = memcpy(texts, failure->error, error_size);
	if (failure->response)
		copy->response = memcpy(texts + error_size, failure->response, response_size);
	return copy;
}

/* Fills in *stored.  If it returns false, nothing is parked, and only the key matters. */
bool
journal_describe_lane(const Lane *lane, StoredLane *stored)
{
	bool head_is_parked = lane->head && lane->head->parked;

	*stored = (StoredLane){
		.key = lane->key,
		.is_stored = lane->stored,
		.first_place = head_is_parked ? lane->head->home : lane->unread_place,
		.end_place = lane->end_place,
		.due_at = lane->due_at,
		.failure.sequence = lane->head ? lane->head->event.sequence : lane->head_sequence,
	};
	if (lane->failure)
		stored->failure = *lane->failure;
	return head_is_parked || lane_has_unread(lane);
}

void
journal_discard(Feed *feed)
{
	if (feed->journal.changed)
		dlist_delete(&feed->journal.node);
	feed->journal = (Journal){0};
}

static void
lane_saved(Feed *feed, Lane *lane)
{
	StoredLane stored;

	lane->changed = false;
	lane->stored = journal_describe_lane(lane, &stored);
	lane->saved_place = lane->end_place;
	if (lane->state == LANE_EVICTED)
		lane_forget(feed, lane);
	else if (lane->state == LANE_IDLE)
		lane_destroy(feed, lane);
}

void
journal_saved(void)
{
	while (!dlist_is_empty(&scheduler.changed))
	{
		Feed *feed = dlist_head_element(Feed, journal.node, &scheduler.changed);
		ListCell *cell;

		foreach(cell, feed->journal.lanes)
			lane_saved(feed, lfirst(cell));

		feed->open_saves += feed->journal.chunks != NIL;
		feed->unsaved_chunk = 0;
		journal_discard(feed);
		feed_wake(feed, 0);
	}
	MemoryContextReset(scheduler.journal_context);
	scheduler.journal_rows = 0;
	scheduler.needs_saving = false;
}
