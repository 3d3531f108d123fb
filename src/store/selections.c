/*
 * selections.c
 *		Records which topics and filter decide on which numbers, for outbox_trace.
 *
 * Options decide on an event when it is routed, and again when it is sent.  So new
 * ones take over the unread numbers, and all that is still owed.
 */
#include "compat.h"

#include "store/selections.h"
#include "store/sql.h"

static Statement add_new_options = {
	"WITH changed AS ("
	"  SELECT s.id, s.topics, s.filter, p.scope * (SELECT outbox.unread($1)) AS unread,"
	"         (SELECT coalesce(max(id), 0) FROM outbox.selection WHERE subscriber = s.id) AS last"
	"  FROM outbox.subscriber s JOIN outbox.progress p ON p.subscriber = s.id"
	"  LEFT JOIN LATERAL (SELECT * FROM outbox.selection WHERE subscriber = s.id AND topics IS NOT NULL"
	"                     ORDER BY id DESC LIMIT 1) old ON true"
	"  WHERE s.id = ANY ($2) AND s.origin = $1"
	"    AND (s.topics, s.filter::text) IS DISTINCT FROM (old.topics, old.filter::text))"
	" INSERT INTO outbox.selection"
	" SELECT id, last + 1, unread, topics, filter FROM changed"
	" UNION ALL"
	" SELECT id, last + 1 + n, numbers, NULL, NULL FROM changed c, LATERAL ("
	"   SELECT row_number() OVER (), numbers FROM ("
	"     SELECT numbers FROM outbox.chunk WHERE subscriber = c.id"
	"     UNION ALL"
	"     SELECT range_agg(int8range(sequence, sequence, '[]')) FROM outbox.parked"
	"     WHERE subscriber = c.id GROUP BY sequence / 8192) homes) owed (n, numbers)",
	{INT4OID, INT8ARRAYOID}};

static Statement add_numbers = {
	"INSERT INTO outbox.selection (subscriber, id, numbers)"
	" SELECT $1, coalesce(max(id), 0) + 1, $2 FROM outbox.selection WHERE subscriber = $1",
	{INT8OID, INT8MULTIRANGEOID}};

static Statement delete_expired = {
	"DELETE FROM outbox.selection WHERE topics IS NULL AND upper(numbers) <= $1"
	" AND NOT EXISTS (SELECT FROM outbox.event"
	"                 WHERE sequence >= lower(numbers) AND sequence < upper(numbers) OFFSET 0)",
	{INT8OID}};

void
selections_note_options(int32 origin, const int64 *subscribers, int count)
{
	sql_run(&add_new_options, Int32GetDatum(origin), int8_array(subscribers, count));
}

void
selections_note_owed(int64 subscriber, Datum numbers)
{
	sql_run(&add_numbers, Int64GetDatum(subscriber), numbers);
}

void
selections_forget_below(int64 number)
{
	sql_run(&delete_expired, Int64GetDatum(number));
}
