/*
 * attempts.c
 *		Adds to the record of attempts, and keeps it from outliving its events or growing for ever.
 */
#include "compat.h"

#include "catalog/namespace.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"

#include "event/tenant.h"
#include "store/attempts.h"
#include "store/sql.h"
#include "store/transaction.h"

#define FAILURES_KEPT 1000
#define MOST_ROWS 1024

static Statement add_sets = {
	"INSERT INTO outbox.attempt_set"
	" SELECT subscriber, started_at, ended_at, lower(numbers), place, attempt, nullif(status, 0), tenant,"
	"        numbers, error, response"
	" FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) WITH ORDINALITY"
	"   e (subscriber, started_at, ended_at, attempt, status, tenant, numbers, error, response, may_be_erased, place)"
	" WHERE NOT may_be_erased OR EXISTS (SELECT FROM outbox.event WHERE sequence = lower(numbers) OFFSET 0)",
	{INT8ARRAYOID, TIMESTAMPTZARRAYOID, TIMESTAMPTZARRAYOID, INT4ARRAYOID, INT4ARRAYOID,
	 TEXTARRAYOID, INT8MULTIRANGEARRAYOID, TEXTARRAYOID, TEXTARRAYOID, BOOLARRAYOID}};

/* clang-format off */
static Statement trim_failures = {
	"WITH trimmed AS (DELETE FROM outbox.attempt_set WHERE ctid = ANY (ARRAY("
	"  SELECT ctid FROM outbox.attempt_set WHERE subscriber = $1 AND error IS NOT NULL AND started_at >= $2"
	"  ORDER BY started_at DESC OFFSET " CppAsString2(FAILURES_KEPT) ")) RETURNING started_at)"
	" SELECT coalesce(max(started_at), $2) FROM trimmed",
	{INT8OID, TIMESTAMPTZOID}};

/* A reply to several events may quote any of them, so it goes when one is erased. */
static Statement forget_numbers = {
	"WITH hit AS MATERIALIZED ("
	"  SELECT a.ctid, numbers - $1 AS rest FROM unnest($2) span JOIN outbox.attempt_set a"
	"  ON first >= lower(span) AND first < upper(span) WHERE numbers && $1"
	"  LIMIT " CppAsString2(MOST_ROWS) "),"
	" emptied AS (DELETE FROM outbox.attempt_set a USING hit WHERE a.ctid = hit.ctid AND isempty(rest)),"
	" thinned AS (UPDATE outbox.attempt_set a SET numbers = rest, response = CASE WHEN NOT $3 THEN response END"
	"             FROM hit WHERE a.ctid = hit.ctid AND NOT isempty(rest))"
	" SELECT count(*) FROM hit",
	{INT8MULTIRANGEOID, INT8MULTIRANGEOID, BOOLOID}};
/* clang-format on */

bool
attempts_try_lock(void)
{
	transaction_need();
	return OidIsValid(RangeVarGetRelidExtended(makeRangeVar("outbox", "attempt_set", -1),
											   RowExclusiveLock, RVR_SKIP_LOCKED, NULL, NULL));
}

void
attempts_save(const List *sets)
{
	NullableDatum no_tenant = string_cell(ALL_TENANTS);
	Bulk rows = {&add_sets};
	ListCell *cell;

	foreach(cell, sets)
	{
		const AttemptSet *set = lfirst(cell);

		bulk_add_row(&rows, INT8_CELL(set->subscriber), INT8_CELL(set->started_at),
					 INT8_CELL(set->ended_at), INT4_CELL(set->attempt), INT4_CELL(set->status),
					 set->tenant ? (NullableDatum){PointerGetDatum(set->tenant)} : no_tenant,
					 SET_CELL(&set->numbers), string_cell(set->error), string_cell(set->response),
					 BOOL_CELL(set->may_be_erased));
	}
	bulk_run(&rows);
}

Instant
attempts_trim(int64 subscriber, Instant floor)
{
	Rows rows = sql_run(&trim_failures, Int64GetDatum(subscriber), Int64GetDatum(floor));

	return cell_int8(row_at(&rows, 0));
}

bool
attempts_forget(const RangeSet *numbers, bool were_erased)
{
	RangeSet firsts = rangeset_empty();

	for (const Span *span = numbers->spans; span < numbers->spans + numbers->nspans; span++)
		rangeset_add_span(&firsts, Max(span->lo - ATTEMPT_SET_SPAN, 0), span->hi);

	Rows rows = sql_run(&forget_numbers, rangeset_datum(numbers), rangeset_datum(&firsts),
						BoolGetDatum(were_erased));

	return cell_int8(row_at(&rows, 0)) < MOST_ROWS;
}
