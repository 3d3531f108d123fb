/*
 * checkpoint.c
 *		Decides when progress is written, and when it is flushed.
 *
 * The commits are asynchronous, since losing one costs only repeats.  But the
 * WAL writer may be set to be slow, so what nobody else has flushed in a while,
 * we flush.
 */
#include "compat.h"

#include "access/xlog.h"

#include "reader/reader.h"
#include "relay/checkpoint.h"
#include "relay/housekeeping.h"
#include "relay/lending.h"
#include "scheduler/journal.h"
#include "store/progress.h"
#include "store/transaction.h"

#define SAVE_AFTER MILLISECONDS(100)
#define FLUSH_AFTER MILLISECONDS(250)

/* When something waits for a save, it comes this soon, or as soon as it does not hog the thread. */
#define HURRIED_SAVE_AFTER MILLISECONDS(2)

static Instant unsaved_since = NEVER;
static Instant save_at = NEVER;
static Instant rested_at;
static bool failing;

static XLogRecPtr saved_lsn;
static XLogRecPtr flush_lsn;
static Instant flush_at = NEVER;

static bool
has_unsaved(void)
{
	return !dlist_is_empty(&scheduler.changed) || reader_has_unsaved();
}

static bool
releases_parked_events(void)
{
	dlist_iter iterator;

	dlist_foreach(iterator, &scheduler.changed)
		if (dlist_container(Feed, journal.node, iterator.cur)->journal.unparked != NIL)
			return true;
	return false;
}

void
checkpoint_save(void)
{
	Instant start = clock_now();

	transaction_end();
	if (has_unsaved())
	{
		transaction_need();
		reader_save();
		progress_save_journals(start);
		transaction_end();

		saved_lsn = XactLastCommitEnd;
		if (flush_at == NEVER)
		{
			flush_lsn = saved_lsn;
			flush_at = start + FLUSH_AFTER;
		}
		housekeeping_notice_progress(reader_has_released() || releases_parked_events());
		lending_notice_save();
	}
	reader_saved();
	journal_saved();
	unsaved_since = save_at = NEVER;
	rested_at = clock_now() + 3 * (clock_now() - start);
	failing = false;
}

static void
save(void *unused)
{
	checkpoint_save();
}

static void
flush(Instant now)
{
	if (XLogNeedsFlush(flush_lsn))
		XLogFlush(saved_lsn);
	flush_lsn = saved_lsn;
	flush_at = XLogNeedsFlush(saved_lsn) ? now + FLUSH_AFTER - SAVE_AFTER : NEVER;
}

bool
checkpoint_tend(Instant now, bool urgent)
{
	if (now >= flush_at)
		flush(now);
	if (!has_unsaved() && !scheduler.needs_saving)
	{
		unsaved_since = save_at = NEVER;
		failing = false;
		return false;
	}

	unsaved_since = Min(unsaved_since, now);
	if (!failing)
	{
		save_at = Min(save_at, unsaved_since + SAVE_AFTER);
		if (urgent)
			save_at = Min(save_at, Max(unsaved_since + HURRIED_SAVE_AFTER, rested_at));
		if (scheduler.needs_saving)
			save_at = now;
	}
	if (now < save_at)
		return false;
	if (transaction_try(save, NULL, "store its progress"))
		return true;
	failing = true;
	save_at = clock_now() + RETRY_AFTER_ERROR;
	return false;
}

/* Before exiting. */
void
checkpoint_finish(void)
{
	failing = !transaction_try(save, NULL, "store its progress");
	if (!XLogRecPtrIsInvalid(saved_lsn))
		XLogFlush(saved_lsn);
}

/* NEVER once all is stored and on disk. */
Instant
checkpoint_next_wake(void)
{
	return Min(save_at, flush_at);
}

/* Then nothing may be read or sent: repeats and the journals would pile up. */
bool
checkpoint_is_failing(void)
{
	return failing;
}
