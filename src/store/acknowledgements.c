/*
 * acknowledgements.c
 *		Writes outbox.acknowledgement: one row for each save and block, however many
 *		subscribers it had.
 */
#include "compat.h"

#include "routing/subscription.h"
#include "scheduler/feed.h"
#include "store/acknowledgements.h"
#include "store/sql.h"

static Statement add_rows = {
	"INSERT INTO outbox.acknowledgement"
	" SELECT min(lower(numbers)), clock_timestamp(), max(upper(numbers)) - 1,"
	"        array_agg(subscriber), array_agg(at), array_agg(numbers)"
	" FROM unnest($1, $2, $3) e (subscriber, at, numbers) GROUP BY outbox.block(lower(numbers))",
	{INT8ARRAYOID, TIMESTAMPTZARRAYOID, INT8MULTIRANGEARRAYOID}};

/* A replay can queue an event twice.  One copy may then die, and the other be delivered. */
static Statement revive_dead = {
	"DELETE FROM outbox.dead WHERE ctid = ANY (ARRAY("
	"  SELECT d.ctid FROM unnest($1, $2) e (subscriber, numbers) JOIN outbox.dead d"
	"  ON d.subscriber = e.subscriber AND sequence >= lower(numbers) AND sequence < upper(numbers)"
	"     AND numbers @> sequence FOR UPDATE OF d SKIP LOCKED))",
	{INT8ARRAYOID, INT8MULTIRANGEARRAYOID}};

void
acknowledgements_save(const List *feeds)
{
	Bulk rows = {&add_rows};
	Bulk revivals = {&revive_dead};
	ListCell *cell;

	foreach(cell, feeds)
	{
		const Feed *feed = lfirst(cell);
		const Subscription *subscription = feed->owner;
		RangeSet rest = rangeset_empty();

		rangeset_union(&rest, &feed->journal.acknowledged);
		while (!rangeset_is_empty(&rest))
		{
			int64 end = block_start(rest.spans[0].lo) + BLOCK_NUMBERS;
			RangeSet part = rangeset_empty();

			rangeset_union_below(&part, &rest, end);
			rangeset_remove_below(&rest, end);

			NullableDatum numbers = SET_CELL(&part);

			bulk_add_row(&rows, INT8_CELL(subscription->id), INT8_CELL(feed->last_success_at),
						 numbers);
			if (subscription->may_have_dead)
				bulk_add_row(&revivals, INT8_CELL(subscription->id), numbers);
		}
	}
	bulk_run(&rows);
	bulk_run(&revivals);
}
