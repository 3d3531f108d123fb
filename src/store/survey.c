/*
 * survey.c
 *		Works out, in a backend, who is owed the events that are in no exact chunk
 *		and no parked lane: the unread numbers above all.  It goes by topic alone,
 *		since a filter may be slow or broken.
 *
 * Changes that the relay has yet to apply count too, as there may be no relay.
 */
#include "compat.h"

#include "store/catalog.h"
#include "store/changes.h"
#include "store/log.h"
#include "store/origins.h"
#include "store/survey.h"
#include "store/unread.h"

/* A chunk that is not exact is what became of a join. */
static Statement pending_changes = {
	"SELECT subscriber, numbers, kind FROM ("
	"  SELECT subscriber, numbers, 'join', 0 FROM outbox.chunk WHERE NOT exact UNION ALL"
	"  SELECT subscriber, numbers, kind, id FROM outbox.change WHERE kind IN ('join', 'add', 'drop')"
	") c (subscriber, numbers, kind, id) ORDER BY id"};

/* $1 and $2 are the lowest and highest id of the subscribers concerned. */
static Statement owes_counted = {
	"SELECT FROM outbox.subscriber s JOIN outbox.progress p ON p.subscriber = s.id"
	" WHERE s.id BETWEEN $1 AND $2"
	"   AND (EXISTS (SELECT FROM (SELECT * FROM outbox.chunk WHERE subscriber = s.id ORDER BY id) c"
	"                WHERE exact AND CASE WHEN $3 && int8range(first, last + 1) THEN $3 && numbers END"
	"                OFFSET 0)"
	"        OR p.parked > 0"
	"           AND EXISTS (SELECT FROM outbox.parked WHERE subscriber = s.id AND $3 @> sequence OFFSET 0))"
	" LIMIT 1",
	{INT8OID, INT8OID, INT8MULTIRANGEOID}};

static const RangeSet *
unread_of(Survey *survey, int32 origin)
{
	ListCell *cell;

	foreach(cell, survey->origins)
		if (lfirst_int(cell) == origin)
			return list_nth(survey->unread, foreach_current_index(cell));

	RangeSet *unread = palloc(sizeof(RangeSet));

	*unread = unread_numbers(origin);
	rangeset_union(&survey->numbers, unread);
	survey->origins = lappend_int(survey->origins, origin);
	survey->unread = lappend(survey->unread, unread);
	return unread;
}

/* NULL if there is no such subscriber. */
Account *
survey_find(const Survey *survey, const NullableDatum *subscriber)
{
	int64 id = cell_int8(subscriber);

	return subscriber->isnull ? NULL : hash_search(survey->accounts_by_id, &id, HASH_FIND, NULL);
}

static void
note_change(Survey *survey, const NullableDatum *row)
{
	Account *account = survey_find(survey, &row[0]);
	RangeSet numbers = cell_set(&row[1]);
	ChangeKind kind = change_kind(cell_string(&row[2]));

	if (row[0].isnull)
		rangeset_union(&survey->erased, &numbers);
	if (!account)
		return;
	if (kind == CHANGE_JOIN)
	{
		rangeset_union(&account->joined, &numbers);
		rangeset_union(&survey->numbers, &numbers);
	}
	else if (kind == CHANGE_ADD)
		rangeset_union(&account->added, &numbers);
	else
	{
		rangeset_union(&account->skipped, &numbers);
		rangeset_subtract(&account->added, &numbers);
	}
}

void
survey_begin(Survey *survey, const int64 *subscriber)
{
	HASHCTL table = {
		.keysize = sizeof(int64), .entrysize = sizeof(Account), .hcxt = CurrentMemoryContext};
	List *subscriptions = subscriptions_load(subscriber, subscriber ? 1 : 0);
	RangeSet none = rangeset_empty();
	ListCell *cell;

	*survey = (Survey){
		.origin = catalog_get()->origin,
		.accounts_by_id = hash_create("outbox survey", list_length(subscriptions) + 1, &table,
									  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT),
		.router = router_create(),
		.erased = none,
		.numbers = none,
	};
	origins_load();
	foreach(cell, subscriptions)
	{
		const Subscription *subscription = lfirst(cell);
		Account *account = hash_search(survey->accounts_by_id, &subscription->id, HASH_ENTER, NULL);

		*account = (Account){.subscription = *subscription,
							 .unread = unread_of(survey, subscription->origin),
							 .joined = none,
							 .added = none,
							 .skipped = none};
		router_add(survey->router, &account->subscription);
		survey->accounts = lappend(survey->accounts, account);
	}

	Rows rows = sql_run(&pending_changes, 0);

	for (int i = 0; i < rows.count; i++)
		note_change(survey, row_at(&rows, i));
	foreach(cell, survey->accounts)
		rangeset_subtract(&((Account *) lfirst(cell))->added, &survey->erased);
}

const List *
survey_match(const Survey *survey, const LogRow *row)
{
	return router_match(survey->router, row->topic, row->topic_length);
}

bool
survey_owes(const Survey *survey, const Account *account, const LogRow *row)
{
	int64 sequence = row->ref.sequence;

	return (origin_is_own(row->origin) || account->subscription.origin != survey->origin) &&
		   rangeset_contains(&account->subscription.scope, sequence) &&
		   (rangeset_contains(account->unread, sequence) ||
			rangeset_contains(&account->joined, sequence)) &&
		   !rangeset_contains(&account->added, sequence) &&
		   !rangeset_contains(&account->skipped, sequence);
}

static bool
owes_anyone(const Survey *survey, const LogRow *row)
{
	const List *accounts = survey_match(survey, row);
	ListCell *cell;

	foreach(cell, accounts)
		if (survey_owes(survey, lfirst(cell), row))
			return true;
	return false;
}

bool
survey_is_owed(const int64 *subscriber, const RangeSet *numbers)
{
	Rows counted =
		sql_run(&owes_counted, Int64GetDatum(subscriber ? *subscriber : PG_INT64_MIN),
				Int64GetDatum(subscriber ? *subscriber : PG_INT64_MAX), rangeset_datum(numbers));

	if (counted.count > 0)
		return true;

	Survey survey;
	RangeSet others = rangeset_complement(numbers);
	const LogRow *row;
	ListCell *cell;

	survey_begin(&survey, subscriber);
	foreach(cell, survey.accounts)
		if (rangeset_difference(&((Account *) lfirst(cell))->added, &others).nspans > 0)
			return true;
	rangeset_subtract(&survey.numbers, &others);

	Log *log = log_open(LOG_COMMITTED);

	log_seek(log, &survey.numbers);
	while ((row = log_next(log)) && !owes_anyone(&survey, row))
		;
	log_close(log);
	return row != NULL;
}
