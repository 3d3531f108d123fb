/*
 * log.c
 *		Walks the log by number, or fetches single events from it.
 *
 * A dirty snapshot shows the rows of open transactions too, and names the
 * transaction.  Such a row's TOAST may vanish at any moment, so a LogRow holds
 * only columns that are always inline.
 */
#include "compat.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lwlock.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "store/catalog.h"
#include "store/log.h"

/* Stepping over this many events is cheaper than descending the index again. */
#define SHORT_GAP 8

Log *
log_open(LogView view)
{
	const Catalog *catalog = catalog_lock(AccessShareLock);
	Log *log = palloc0(sizeof(Log));

	log->table = table_open(catalog->event, NoLock);
	log->slot = table_slot_create(log->table, NULL);
	log->nblocks = InvalidBlockNumber;
	InitDirtySnapshot(log->dirty);
	log->snapshot = view == LOG_WITH_OPEN ? &log->dirty : GetActiveSnapshot();
	return log;
}

void
log_close(Log *log)
{
	ExecDropSingleTupleTableSlot(log->slot);
	if (log->scan)
	{
		index_endscan(log->scan);
		index_close(log->index, NoLock);
	}
	table_close(log->table, NoLock);
	pfree(log);
}

static const LogRow *
read_row(Log *log)
{
	TupleTableSlot *slot = log->slot;
	LogRow *row = &log->row;

	slot_getsomeattrs(slot, EVENT_ENTITY + 1);

	const text *topic = DatumGetTextPP(slot->tts_values[EVENT_TOPIC]);
	const text *entity =
		slot->tts_isnull[EVENT_ENTITY] ? NULL : DatumGetTextPP(slot->tts_values[EVENT_ENTITY]);

	*row = (LogRow){
		.ref = {DatumGetInt64(slot->tts_values[EVENT_SEQUENCE]), slot->tts_tid},
		.id = DatumGetUUIDP(slot->tts_values[EVENT_ID]),
		.emitted_at = DatumGetInt64(slot->tts_values[EVENT_EMITTED_AT]),
		.origin = DatumGetInt32(slot->tts_values[EVENT_ORIGIN]),
		.topic = VARDATA_ANY(topic),
		.topic_length = VARSIZE_ANY_EXHDR(topic),
		.entity = entity ? VARDATA_ANY(entity) : NULL,
		.entity_length = entity ? VARSIZE_ANY_EXHDR(entity) : 0,
		.open_xid = log->snapshot == &log->dirty ? log->dirty.xmin : InvalidTransactionId,
	};
	return row;
}

/* Points the index scan at the numbers from first to last. */
static void
descend(Log *log, int64 first, int64 last)
{
	ScanKeyData keys[2];

	if (!log->scan)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(log));

		log->index = index_open(catalog_get()->event_by_sequence, AccessShareLock);
		log->scan = index_scan_begin(log->table, log->index, log->snapshot, 2);
		MemoryContextSwitchTo(caller);
	}
	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(first));
	ScanKeyInit(&keys[1], 1, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(last));
	index_rescan(log->scan, keys, 2, NULL, 0);
}

/* Makes log_next() give the events among numbers, which must not change meanwhile. */
void
log_seek(Log *log, const RangeSet *numbers)
{
	log->numbers = numbers;
	log->span = 0;
	log->position = 0;
	log->positioned = false;
}

/* Scans from the current span through those that follow closely. */
static void
position_scan(Log *log)
{
	const Span *spans = log->numbers->spans;
	int last = log->span;

	while (last + 1 < log->numbers->nspans && last < log->span + 256 &&
		   spans[last + 1].lo - spans[last].hi <= SHORT_GAP)
		last++;
	log->position = Max(log->position, spans[log->span].lo);
	log->scan_end = spans[last].hi;
	descend(log, log->position, log->scan_end - 1);
	log->positioned = true;
}

const LogRow *
log_next(Log *log)
{
	const RangeSet *numbers = log->numbers;

	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		while (log->span < numbers->nspans && numbers->spans[log->span].hi <= log->position)
			log->span++;
		if (log->span == numbers->nspans)
		{
			log->position = SEQUENCE_END;
			return NULL;
		}
		if (!log->positioned || log->position >= log->scan_end)
			position_scan(log);
		if (!index_getnext_slot(log->scan, ForwardScanDirection, log->slot))
		{
			log->position = log->scan_end;
			continue;
		}

		const LogRow *row = read_row(log);
		int64 sequence = row->ref.sequence;

		/* A dirty snapshot shows both versions of a row that someone is updating. */
		if (sequence < log->position)
			continue;
		log->position = sequence + 1;
		while (numbers->spans[log->span].hi <= sequence)
			log->span++;
		if (sequence >= numbers->spans[log->span].lo)
			return row;
	}
}

/* NULL if the event is gone.  This ends any walk. */
const LogRow *
log_fetch(Log *log, const EventRef *event)
{
	ItemPointerData tid = event->tid;

	/* The table may have been rewritten since, so the hint may lead anywhere. */
	if (ItemPointerIsValid(&tid))
	{
		if (log->nblocks == InvalidBlockNumber)
			log->nblocks = RelationGetNumberOfBlocks(log->table);
		if (ItemPointerGetBlockNumber(&tid) < log->nblocks &&
			table_tuple_fetch_row_version(log->table, &tid, log->snapshot, log->slot) &&
			read_row(log)->ref.sequence == event->sequence)
			return &log->row;
	}
	descend(log, event->sequence, event->sequence);
	return index_getnext_slot(log->scan, ForwardScanDirection, log->slot) ? read_row(log) : NULL;
}

static Jsonb *
jsonb_column(Log *log, EventColumn column)
{
	bool isnull;
	Datum value = slot_getattr(log->slot, column + 1, &isnull);

	return isnull ? NULL : DatumGetJsonbP(value);
}

Jsonb *
log_payload(Log *log)
{
	return jsonb_column(log, EVENT_PAYLOAD);
}

Jsonb *
log_headers(Log *log)
{
	return jsonb_column(log, EVENT_HEADERS);
}

/* Without reading it. */
Size
log_payload_size(Log *log)
{
	bool isnull;

	return toast_raw_datum_size(slot_getattr(log->slot, EVENT_PAYLOAD + 1, &isnull));
}

static HeapTupleHeader
tuple_header(Log *log)
{
	return ExecFetchSlotHeapTuple(log->slot, false, NULL)->t_data;
}

/*
 * WAL that is flushed this far has the row's commit.  The commit log remembers
 * the position of asynchronous commits.
 *
 * No flag on the tuple can stand in for that.  A hint bit, or freezing, means only
 * that the commit will be flushed before the tuple's page is written.
 */
XLogRecPtr
log_commit_lsn(Log *log)
{
	TransactionId xid = HeapTupleHeaderGetRawXmin(tuple_header(log));

	if (xid == log->commit_xid)
		return log->commit_lsn;
	if (!TransactionIdIsValid(log->next_xid) || !TransactionIdPrecedes(xid, log->next_xid))
		log->next_xid = ReadNextTransactionId();

	/* A transaction that the commit log no longer has was flushed when that was truncated. */
	LWLockAcquire(XactTruncationLock, LW_SHARED);
	bool is_listed = !TransactionIdPrecedes(xid, oldest_commit_log_xid()) &&
					 TransactionIdPrecedes(xid, log->next_xid);

	log->commit_lsn = is_listed ? TransactionIdGetCommitLSN(xid) : InvalidXLogRecPtr;
	LWLockRelease(XactTruncationLock);
	log->commit_xid = xid;
	return log->commit_lsn;
}

/* Did this transaction emit it? */
bool
log_is_own(Log *log)
{
	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(tuple_header(log)));
}

/*
 * Two entities with one key only share a lane.  An event with no entity has a
 * lane to itself.  Keys are stored, so this must never change.
 */
uint64
lane_key(const char *entity, int length, int64 sequence)
{
	if (!entity)
		return hash_bytes_extended((const unsigned char *) &sequence, sizeof(sequence), 1);
	return hash_bytes_extended((const unsigned char *) entity, length, 0);
}

PG_FUNCTION_INFO_V1(outbox_lane_key);
Datum
outbox_lane_key(PG_FUNCTION_ARGS)
{
	const text *entity = PG_ARGISNULL(0) ? NULL : PG_GETARG_TEXT_PP(0);

	PG_RETURN_INT64((int64) lane_key(entity ? VARDATA_ANY(entity) : NULL,
									 entity ? VARSIZE_ANY_EXHDR(entity) : 0, PG_GETARG_INT64(1)));
}
