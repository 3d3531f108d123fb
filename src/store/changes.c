/*
 * changes.c
 *		Reads outbox.change, with a dirty snapshot.
 */
#include "compat.h"

#include "access/genam.h"
#include "access/subtrans.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/inval.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/shared.h"
#include "store/changes.h"
#include "store/sql.h"
#include "store/transaction.h"

/* The columns of outbox.change */
enum
{
	COLUMN_ID = 2,
	COLUMN_SUBSCRIBER,
	COLUMN_KIND,
	COLUMN_NUMBERS
};

static const char *const kind_names[] = {
	[CHANGE_JOIN] = "join",	  [CHANGE_RELOAD] = "reload", [CHANGE_MATCH] = "match",
	[CHANGE_RETRY] = "retry", [CHANGE_RESUME] = "resume", [CHANGE_ADD] = "add",
	[CHANGE_SKIP] = "skip",	  [CHANGE_ERASE] = "erase",	  [CHANGE_SWEEP] = "sweep",
};

static Statement read_numbers = {"SELECT numbers FROM outbox.change WHERE origin = $1 AND id = $2",
								 {INT4OID, INT8OID}};
static Statement delete_changes = {"DELETE FROM outbox.change WHERE origin = $1 AND id = ANY ($2)",
								   {INT4OID, INT8ARRAYOID}};

/* outbox.subscriber, its file when we last looked, and how often we have heard that it changed. */
static Oid subscriber_table;
static Oid subscriber_file;
static uint32 invalidations;

/*
 * Row trigger on outbox.change.  It runs once the first row is in, so the relay finds that, and
 * from then on watches the transaction by itself.  A rollback to a savepoint may take the row away
 * before the relay looks, so each subtransaction counts for itself.
 */
PG_FUNCTION_INFO_V1(outbox_announce_change);
Datum
outbox_announce_change(PG_FUNCTION_ARGS)
{
	static TransactionId announced;

	shared_announce_at_end(true);
	if (announced != GetCurrentTransactionId())
		pg_atomic_fetch_add_u32(&shared_my_database()->changes, 1);
	announced = GetCurrentTransactionId();
	return PointerGetDatum(NULL);
}

static void
relation_changed(Datum unused, Oid relation)
{
	invalidations += relation == subscriber_table || !OidIsValid(relation);
}

uint32
changes_counter(void)
{
	pg_memory_barrier();
	return pg_atomic_read_u32(&shared_my_database()->changes) + invalidations;
}

/* A TRUNCATE with the triggers disabled adds no change. */
bool
changes_table_was_replaced(void)
{
	Oid old_file = subscriber_file;

	if (!OidIsValid(subscriber_table))
		CacheRegisterRelcacheCallback(relation_changed, 0);
	subscriber_table = transaction_need()->subscriber;
	subscriber_file = DatumGetObjectId(DirectFunctionCall1(pg_relation_filenode, subscriber_table));
	return OidIsValid(old_file) && subscriber_file != old_file;
}

static Change
read_change(TupleTableSlot *slot)
{
	TransactionId xid = HeapTupleHeaderGetXmin(ExecFetchSlotHeapTuple(slot, false, NULL)->t_data);
	Change change = {.kind = CHANGE_RELOAD};

	slot_getsomeattrs(slot, COLUMN_KIND);
	change.id = DatumGetInt64(slot->tts_values[COLUMN_ID - 1]);
	change.subscriber = slot->tts_isnull[COLUMN_SUBSCRIBER - 1] ?
							0 :
							DatumGetInt64(slot->tts_values[COLUMN_SUBSCRIBER - 1]);

	const text *kind = DatumGetTextPP(slot->tts_values[COLUMN_KIND - 1]);

	for (size_t i = 0; i < lengthof(kind_names); i++)
		if (strlen(kind_names[i]) == VARSIZE_ANY_EXHDR(kind) &&
			memcmp(kind_names[i], VARDATA_ANY(kind), VARSIZE_ANY_EXHDR(kind)) == 0)
			change.kind = (ChangeKind) i;

	/* Going by one snapshot, we see all of a transaction's changes as committed, or none. */
	if (transaction_is_open(xid))
		change.open_xid = transaction_top(xid);
	return change;
}

typedef void (*ChangeVisitor)(const Change *change, TupleTableSlot *slot, void *argument);

static void
visit_changes(const RangeSet *ids, ChangeVisitor visit, void *argument)
{
	const Catalog catalog = *transaction_need();
	Relation table = table_open(catalog.change, AccessShareLock);
	Relation index = index_open(catalog.change_by_id, AccessShareLock);
	TupleTableSlot *slot = table_slot_create(table, NULL);
	SnapshotData dirty;
	ScanKeyData keys[3];

	InitDirtySnapshot(dirty);
	IndexScanDesc scan = index_scan_begin(table, index, &dirty, lengthof(keys));

	for (const Span *span = ids->spans; span < ids->spans + ids->nspans; span++)
	{
		ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(catalog.origin));
		ScanKeyInit(&keys[1], 2, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(span->lo));
		ScanKeyInit(&keys[2], 2, BTLessStrategyNumber, F_INT8LT, Int64GetDatum(span->hi));
		index_rescan(scan, keys, lengthof(keys), NULL, 0);
		while (index_getnext_slot(scan, ForwardScanDirection, slot))
		{
			Change change = read_change(slot);

			visit(&change, slot, argument);
		}
	}
	index_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	index_close(index, NoLock);
	table_close(table, NoLock);
}

static void
list_change(const Change *change, TupleTableSlot *slot, void *list)
{
	*(List **) list =
		lappend(*(List **) list, memcpy(palloc(sizeof(Change)), change, sizeof(Change)));
}

List *
changes_look(const RangeSet *ids)
{
	List *changes = NIL;

	visit_changes(ids, list_change, &changes);
	return changes;
}

/*
 * A subscription that is still open claims nothing: it is promised only what commits with or
 * after it.  If a transaction aborts just as we read its numbers, that is an error like any other.
 */
static void
add_claim(const Change *change, TupleTableSlot *slot, void *claimed)
{
	bool isnull;

	if (change->kind == CHANGE_ADD || change->kind == CHANGE_SKIP ||
		(change->kind == CHANGE_JOIN && !TransactionIdIsValid(change->open_xid)))
		rangeset_read(claimed, slot_getattr(slot, COLUMN_NUMBERS, &isnull));
}

RangeSet
changes_claimed_numbers(void)
{
	RangeSet all = rangeset_span(0, SEQUENCE_END);
	RangeSet claimed = rangeset_empty();

	visit_changes(&all, add_claim, &claimed);
	return claimed;
}

RangeSet
changes_numbers(int64 id)
{
	Rows rows =
		sql_run(&read_numbers, Int32GetDatum(transaction_need()->origin), Int64GetDatum(id));

	return rows.count > 0 ? cell_set(row_at(&rows, 0)) : rangeset_empty();
}

void
changes_delete(const int64 *ids, int count)
{
	sql_run(&delete_changes, Int32GetDatum(transaction_need()->origin), int8_array(ids, count));
}
