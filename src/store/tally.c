/*
 * tally.c
 *		Exact chunks and parked lanes know their size.  This counts the rest of each
 *		backlog, in one pass over the log for all subscribers.
 */
#include "compat.h"

#include "access/subtrans.h"
#include "common/hashfn.h"

#include "store/tally.h"

/* Open rows have a limit of their own, so that a bulk transaction hides nothing behind it. */
#define MOST_ROWS 400000
#define MOST_OPEN_ROWS 1500000

static Statement counted_among = {
	"SELECT subscriber, numbers FROM outbox.chunk"
	" WHERE exact AND CASE WHEN $1 && int8range(first, last + 1) THEN $1 && numbers END"
	" UNION ALL"
	" SELECT subscriber, range_agg(int8range(sequence, sequence, '[]')) FROM outbox.parked"
	" WHERE sequence >= coalesce(lower($1), 0) AND sequence < upper($1) AND $1 @> sequence"
	" GROUP BY subscriber",
	{INT8MULTIRANGEOID}};

static void
add_events(Account *account, int64 first, int64 events)
{
	account->first = account->first == 0 ? first : Min(account->first, first);
	account->events += events;
}

static void
add_edges(List **edges, const RangeSet *set)
{
	for (int i = 0; i < set->nspans; i++)
		*edges = lappend(lappend(*edges, &set->spans[i].lo), &set->spans[i].hi);
}

static int
compare_edges(const ListCell *a, const ListCell *b)
{
	return pg_cmp_s64(*(int64 *) lfirst(a), *(int64 *) lfirst(b));
}

/* The numbers at which any set that survey_owes() consults begins or ends, in order. */
static List *
list_edges(const Survey *survey)
{
	List *edges = NIL;
	ListCell *cell;

	foreach(cell, survey->unread)
		add_edges(&edges, lfirst(cell));
	foreach(cell, survey->accounts)
	{
		const Account *account = lfirst(cell);

		add_edges(&edges, &account->subscription.scope);
		add_edges(&edges, &account->joined);
		add_edges(&edges, &account->added);
		add_edges(&edges, &account->skipped);
	}
	list_sort(edges, compare_edges);
	return edges;
}

/* Events of one topic and origin with no edge between them, which need routing only once. */
typedef struct Pile
{
	uint64 key;
	LogRow first;
	int64 events;
} Pile;

static void
add_to_pile(HTAB *piles, const LogRow *row, int edge)
{
	uint64 key = hash_bytes_extended((const unsigned char *) row->topic, row->topic_length,
									 (uint64) edge << 32 | (uint32) row->origin);
	bool found;
	Pile *pile = hash_search(piles, &key, HASH_ENTER, &found);

	if (!found)
	{
		*pile = (Pile){key, *row, 0};
		pile->first.topic = pnstrdup(row->topic, row->topic_length);
	}
	pile->events++;
}

static void
count_pile(const Survey *survey, const Pile *pile)
{
	const List *accounts = survey_match(survey, &pile->first);
	ListCell *cell;

	foreach(cell, accounts)
		if (survey_owes(survey, lfirst(cell), &pile->first))
			add_events(lfirst(cell), pile->first.ref.sequence, pile->events);
}

/* Returns the first open transaction that it met. */
static TransactionId
count_in_log(Survey *survey)
{
	HASHCTL table = {
		.keysize = sizeof(uint64), .entrysize = sizeof(Pile), .hcxt = CurrentMemoryContext};
	HTAB *piles = hash_create("outbox piles", 256, &table, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	List *edges = list_edges(survey);
	Log *log = log_open(LOG_WITH_OPEN);
	TransactionId open_xid = InvalidTransactionId;
	const LogRow *row;
	int edge = 0;
	int rows = 0;
	int open_rows = 0;

	log_seek(log, &survey->numbers);
	while (rows < MOST_ROWS && open_rows < MOST_OPEN_ROWS && (row = log_next(log)))
	{
		if (TransactionIdIsValid(row->open_xid))
		{
			if (open_rows++ == 0)
				open_xid = SubTransGetTopmostTransaction(row->open_xid);
			continue;
		}
		while (edge < list_length(edges) && *(int64 *) list_nth(edges, edge) <= row->ref.sequence)
			edge++;
		add_to_pile(piles, row, edge);
		rows++;
	}
	log_close(log);

	HASH_SEQ_STATUS scan;
	const Pile *pile;

	hash_seq_init(&scan, piles);
	while ((pile = hash_seq_search(&scan)))
		count_pile(survey, pile);
	return open_xid;
}

/* Takes off what is still in chunks and lanes, though it has been erased or skipped. */
static void
discount_dropped(Survey *survey)
{
	RangeSet dropped = rangeset_empty();
	ListCell *cell;

	rangeset_union(&dropped, &survey->erased);
	foreach(cell, survey->accounts)
		rangeset_union(&dropped, &((Account *) lfirst(cell))->skipped);
	if (rangeset_is_empty(&dropped))
		return;

	Rows rows = sql_run(&counted_among, rangeset_datum(&dropped));

	for (int i = 0; i < rows.count; i++)
	{
		Account *account = survey_find(survey, row_at(&rows, i));

		if (!account)
			continue;

		RangeSet numbers = cell_set(&row_at(&rows, i)[1]);
		int64 before = rangeset_size(&numbers);

		rangeset_subtract(&numbers, &survey->erased);
		rangeset_subtract(&numbers, &account->skipped);
		account->events -= before - rangeset_size(&numbers);
		rangeset_clear(&numbers);
	}
}

List *
tally_backlogs(TransactionId *open_xid)
{
	Survey survey;
	ListCell *cell;

	survey_begin(&survey, NULL);
	*open_xid = count_in_log(&survey);
	discount_dropped(&survey);
	foreach(cell, survey.accounts)
	{
		Account *account = lfirst(cell);

		if (!rangeset_is_empty(&account->added))
			add_events(account, account->added.spans[0].lo, rangeset_size(&account->added));
	}
	return survey.accounts;
}
