/*
 * sweep.c
 *		Removes expired events, a few milliseconds at a time.
 *
 * A stored set says which numbers are unswept.  A pass goes up through that set until it meets
 * an event that is too young.  An old event that is pending or dead is passed over, and counts
 * as swept: whatever releases it later puts its block back into the set.  So a subscriber keeps
 * only its own events, and the events that stay cost nothing until then.
 *
 * An event that is spared only for the moment, because it is locked, unrouted or claimed by a
 * change, stays in the set for the next pass.
 */
#include "compat.h"

#include "base/settings.h"
#include "reader/reader.h"
#include "relay/changes_queue.h"
#include "relay/sweep.h"
#include "relay/trails.h"
#include "scheduler/journal.h"
#include "store/attempts.h"
#include "store/digest.h"
#include "store/expiry.h"
#include "store/transaction.h"

#define PAUSE SECONDS(2)

/* Payloads differ greatly in size, so a slice is resized until removing it takes this long. */
#define SLICE_TIME MILLISECONDS(5)
#define SMALLEST_SLICE 4

/* While nothing is removed we cannot time a removal, so the slice grows only to this size. */
#define SLICE_AMID_KEPT 512

/* Going over events that stay gets no more than a twentieth of the time. */
#define REST_PER_FUTILE_WORK 20

/* Each slice reads the claims of all changes, so it waits while this many are queued. */
#define MOST_QUEUED_CHANGES 1024

/* An event dated further ahead than this was emitted under a wrong clock, and is passed over. */
#define FUTURE SECONDS(60)

static struct
{
	RangeSet unswept;
	bool has_unsaved;
	int64 position; /* in the present pass */
	bool wants_another_pass;
	Instant at;
	int slice;
} sweep;

/* The events from sweep.position to end, which are all in one block. */
typedef struct Slice
{
	int64 end;
	RangeSet old;
	RangeSet spared; /* old, but to be looked at again in the next pass */
	bool ends_pass;
	Instant next_pass_at;
} Slice;

void
sweep_init(MemoryContext context, const RangeSet *unswept)
{
	memset(&sweep, 0, sizeof(sweep));
	sweep.slice = SMALLEST_SLICE;
	sweep.unswept = rangeset_in(context);
	rangeset_assign(&sweep.unswept, unswept);
}

void
sweep_notice_progress(void)
{
	sweep.at = Min(sweep.at, clock_now() + PAUSE);
	sweep.wants_another_pass = true;
}

void
sweep_again(const RangeSet *numbers)
{
	if (rangeset_first_outside(numbers, &sweep.unswept).lo != SEQUENCE_END)
	{
		RangeSet blocks = rangeset_in_blocks(numbers, BLOCK_NUMBERS);

		rangeset_union(&sweep.unswept, &blocks);
		sweep.has_unsaved = true;
	}
	sweep_notice_progress();
}

void
sweep_note_journals(void)
{
	RangeSet unparked = rangeset_empty();
	dlist_iter iterator;
	ListCell *cell;

	dlist_foreach(iterator, &scheduler.changed)
	{
		const Journal *journal = &dlist_container(Feed, journal.node, iterator.cur)->journal;

		foreach(cell, journal->chunks)
			if (rangeset_first_outside(&((ChunkEdit *) lfirst(cell))->removed, &sweep.unswept).lo !=
				SEQUENCE_END)
				sweep_again(&((ChunkEdit *) lfirst(cell))->removed);
		foreach(cell, journal->unparked)
			rangeset_add(&unparked, ((Place *) lfirst(cell))->sequence);
	}
	sweep_again(&unparked);
}

const RangeSet *
sweep_unswept(void)
{
	return &sweep.unswept;
}

bool
sweep_has_unsaved(void)
{
	return sweep.has_unsaved;
}

void
sweep_saved(void)
{
	sweep.has_unsaved = false;
}

static void
choose_slice(Slice *slice, Instant now)
{
	EventScan *scan = transaction_scan();
	RangeSet rest = rangeset_span(sweep.position, reader_position() + 1);
	RangeSet numbers = rangeset_intersection(&sweep.unswept, &rest);
	int64 block = -1;
	int left = sweep.slice;

	scan_seek(scan, &numbers);
	for (;;)
	{
		const EventRow *row = scan_next(scan);

		slice->end = row ? row->ref.sequence : reader_position() + 1;
		slice->ends_pass = row == NULL;
		if (!row || left-- == 0 || (block >= 0 && block != block_start(slice->end)))
			return;
		block = block_start(slice->end);

		/* outbox_activate has everything swept again. */
		if (!origin_is_own(row->envelope.origin))
			continue;
		if (row->emitted_at > now + FUTURE)
			rangeset_add(&slice->spared, slice->end);
		else if (row->emitted_at > now - SECONDS(settings.retention))
		{
			slice->ends_pass = true;
			slice->next_pass_at =
				Min(slice->next_pass_at, row->emitted_at + SECONDS(settings.retention) + PAUSE);
			return;
		}
		else if (scan_is_locked(scan))
		{
			/* Nobody tells us when that transaction ends. */
			rangeset_add(&slice->spared, slice->end);
			sweep.wants_another_pass = true;
		}
		else
			rangeset_add(&slice->old, slice->end);
	}
}

static void
spare(Slice *slice, const RangeSet *numbers)
{
	RangeSet among_old = rangeset_intersection(&slice->old, numbers);

	rangeset_union(&slice->spared, &among_old);
	rangeset_subtract(&slice->old, &among_old);
}

/*
 * A call that revives a dead letter deletes its row and adds a change, in one transaction.  It can
 * commit at any moment, so we read the changes last, and see at least one of the two.
 */
static void
spare_needed(Slice *slice)
{
	RangeSet unrouted = trails_claim(&slice->old);

	spare(slice, &unrouted);
	spare(slice, reader_unread());
	if (!rangeset_is_empty(&slice->old))
		expiry_spare_needed(&slice->old);

	RangeSet claimed = changes_claimed_numbers();

	spare(slice, &claimed);
}

static void
remove_old(const Slice *slice)
{
	Instant start = clock_now();

	expiry_remove(&slice->old, settings.on_expiry == ON_EXPIRY_ARCHIVE);
	while (!attempts_forget(&slice->old, false))
		;
	if (clock_now() - start > SLICE_TIME)
		sweep.slice = Max(sweep.slice / 2, SMALLEST_SLICE);
	else if (!slice->ends_pass)
		sweep.slice = Min(sweep.slice * 2, BLOCK_NUMBERS);
}

/* The numbers of the slice that no later pass needs to look at. */
static RangeSet
find_swept(const Slice *slice)
{
	RangeSet span = rangeset_span(sweep.position, slice->end);
	RangeSet swept = rangeset_intersection(&sweep.unswept, &span);
	RangeSet staying = rangeset_intersection(reader_unread(), &span);

	rangeset_union(&staying, &slice->spared);
	staying = rangeset_in_blocks(&staying, BLOCK_NUMBERS);
	rangeset_subtract(&swept, &staying);
	return swept;
}

static void
end_pass(Instant next_pass_at)
{
	sweep.at = sweep.wants_another_pass ? Min(next_pass_at, clock_now() + PAUSE) : next_pass_at;
	sweep.position = 0;
}

void
sweep_step(Instant now)
{
	Slice slice = {.old = rangeset_empty(), .spared = rangeset_empty(), .next_pass_at = NEVER};

	sweep.at = now + PAUSE;
	if (changes_queue_length() > MOST_QUEUED_CHANGES || !expiry_try_lock() || !attempts_try_lock())
	{
		sweep.at = now + RETRY_AFTER_ERROR;
		return;
	}
	if (sweep.position == 0)
		sweep.wants_another_pass = false;

	choose_slice(&slice, now);
	if (!rangeset_is_empty(&slice.old) && expiry_is_suspended())
	{
		end_pass(NEVER);
		return;
	}
	if (!rangeset_is_empty(&slice.old))
		spare_needed(&slice);

	bool removes = !rangeset_is_empty(&slice.old);
	RangeSet swept = find_swept(&slice);

	if (removes)
		remove_old(&slice);
	else if (!slice.ends_pass)
		sweep.slice = Min(sweep.slice * 2, Max(sweep.slice, SLICE_AMID_KEPT));

	int64 first = Min(removes ? slice.old.spans[0].lo : SEQUENCE_END,
					  rangeset_is_empty(&swept) ? SEQUENCE_END : swept.spans[0].lo);

	if (first != SEQUENCE_END)
	{
		expiry_forget(first, slice.end);
		digest_forget_empty(transaction_need()->origin, first, slice.end);
	}
	transaction_end();

	rangeset_subtract(&sweep.unswept, &swept);
	sweep.has_unsaved |= !rangeset_is_empty(&swept);
	sweep.position = slice.end;

	int64 work = clock_now() - now;

	if (slice.ends_pass)
		end_pass(slice.next_pass_at);
	else
		sweep.at =
			clock_now() +
			(removes || rangeset_is_empty(&slice.spared) ? work / 2 : work * REST_PER_FUTILE_WORK);
}

Instant
sweep_next_wake(void)
{
	return sweep.at;
}
