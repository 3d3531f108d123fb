/*
 * backfill.c
 *		outbox_backfill: sends a captured table's present rows to one subscriber.
 *
 * It goes through the primary key in chunks, a transaction each, without locking the rows.  So it
 * holds up no writer, and writes nothing to the table.
 *
 * A row's "read" must not come after the event of a later change.  A writer marks the row before it
 * emits, and we look at that mark after we emit.  If there is none, any writer's event will have a
 * higher number than ours.  If there is one, the chunk is rolled back and read again.  We also look
 * before we emit, so that this is rare: at a row that is marked already, the chunk ends, and the
 * next begins there once the writer has finished.  Meanwhile we hold no lock, and cannot deadlock.
 *
 * A row that writers queue for may never be seen unmarked.  For such a row alone we join the queue.
 *
 * A row that comes to have a lower key meanwhile is missed, but that change emits the row itself.
 */
#include "compat.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/objectaddress.h"
#include "catalog/partition.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/clock.h"
#include "base/input.h"
#include "capture/capture.h"
#include "routing/filter.h"
#include "store/audience.h"
#include "store/catalog.h"
#include "store/durability.h"
#include "store/tables.h"
#include "store/triggers.h"

/* DDL on the table, and later events of a chunk's rows, wait for the chunk to commit. */
#define CHUNK_TIME MILLISECONDS(20)
#define CHUNK_ROWS 10000

/* After losing a row to this many writers in turn, we lock it. */
#define MOST_LOSSES 4

#define REPORT_EVERY SECONDS(5)

typedef struct Progress
{
	int64 read;
	int64 sent;
} Progress;

typedef struct Backfill
{
	Oid root;
	const char *subscriber;
	double expected_rows;
	Progress progress;
	Instant report_at;
	int most_rows; /* in the next chunk */

	/* Where the next chunk of the present table or partition begins */
	MemoryContext key_context;
	Datum *key;			  /* NULL for its first row */
	uint32 key_shape;	  /* the key's columns and their types, when that was copied */
	TransactionId writer; /* that was changing the row there */
	int losses;			  /* how many chunks have got no further */
} Backfill;

typedef enum ChunkEnd
{
	MORE_ROWS,
	NO_MORE_ROWS,
	OVERTAKEN
} ChunkEnd;

typedef struct Chunk
{
	Relation table;
	Capture *capture;
	Options audience;
	Progress progress;
} Chunk;

static void
set_locally(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

/* Returns whether nobody has changed the row, or is changing it.  *writer is one that still is. */
static bool
is_unchanged(Relation table, TupleTableSlot *row, TransactionId *writer)
{
	SnapshotData dirty;

	InitDirtySnapshot(dirty);

	bool is_there = table_tuple_satisfies_snapshot(table, row, &dirty);

	*writer = dirty.xmax;
	return is_there && !TransactionIdIsValid(*writer);
}

/* Returns whether the row is one for this subscriber, and was emitted. */
static bool
send_row(const Chunk *chunk, TupleTableSlot *row)
{
	const Interest *interest = &chunk->audience.interest;
	Image *image = capture_identify(chunk->capture, row);
	Envelope envelope = {.origin = catalog_get()->origin,
						 .tenant = image->tenant ? VARDATA_ANY(image->tenant) : "",
						 .tenant_length =
							 image->tenant ? (int) VARSIZE_ANY_EXHDR(image->tenant) : 0,
						 .addressee = interest->subscriber};

	if (!interest_matches(interest, &envelope))
		return false;

	Jsonb *payload = image_payload(NULL, capture_convert(chunk->capture, row, image));

	if (chunk->audience.filter != NULL && !filter_matches(chunk->audience.filter, payload))
		return false;
	image_emit(chunk->capture->topic, "read", image, payload, interest->subscriber);
	return true;
}

static uint32
key_shape(const Capture *capture)
{
	uint32 shape = 0;
	ListCell *cell;

	foreach(cell, capture->key.columns)
	{
		Form_pg_attribute column = TupleDescAttr(capture->descriptor, lfirst_int(cell) - 1);
		Oid parts[] = {shape, column->attnum, column->atttypid, column->attcollation};

		shape = hash_bytes((const unsigned char *) parts, sizeof(parts));
	}
	return shape;
}

/* The scan is over, and no longer reads the old key. */
static void
resume_at(Backfill *backfill, const Capture *capture, TupleTableSlot *row)
{
	MemoryContextReset(backfill->key_context);

	MemoryContext caller = MemoryContextSwitchTo(backfill->key_context);

	backfill->key = key_values(&capture->key, row);
	backfill->key_shape = key_shape(capture);
	MemoryContextSwitchTo(caller);
}

/*
 * Puts the row's latest version in the slot, or returns false if it is gone.  The chunk will have
 * no other row, and its commit waits for no disk or standby, so the lock is held for microseconds.
 */
static bool
lock_row(Relation table, TupleTableSlot *row)
{
	ItemPointerData location = row->tts_tid;
	TM_FailureData unused;

	set_locally("synchronous_commit", "off");
	return table_tuple_lock(table, &location, GetActiveSnapshot(), row, GetCurrentCommandId(true),
							LockTupleShare, LockWaitBlock, TUPLE_LOCK_FLAG_FIND_LAST_VERSION,
							&unused) == TM_Ok;
}

/* With MORE_ROWS, "row" is left at the first that was not read. */
static ChunkEnd
send_rows(Backfill *backfill, Chunk *chunk, IndexScanDesc scan, TupleTableSlot *row)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox row", ALLOCSET_DEFAULT_SIZES);
	Instant end = clock_now() + CHUNK_TIME;

	while (index_getnext_slot(scan, ForwardScanDirection, row))
	{
		CHECK_FOR_INTERRUPTS();
		if (backfill->losses >= MOST_LOSSES)
		{
			backfill->losses = 0;
			backfill->most_rows = 1;
			if (!lock_row(chunk->table, row))
				continue;
		}
		slot_getallattrs(row);
		if (chunk->progress.read >= backfill->most_rows ||
			(chunk->progress.read > 0 && clock_now() >= end) ||
			!is_unchanged(chunk->table, row, &backfill->writer))
			return MORE_ROWS;

		MemoryContext caller = MemoryContextSwitchTo(context);
		bool is_sent = send_row(chunk, row);

		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
		if (is_sent && !is_unchanged(chunk->table, row, &backfill->writer))
			return OVERTAKEN;
		chunk->progress.read++;
		chunk->progress.sent += is_sent;
	}
	return NO_MORE_ROWS;
}

/* If the key has been altered, the place in its order means nothing, and the table starts over. */
static ChunkEnd
scan_chunk(Backfill *backfill, Chunk *chunk)
{
	const Capture *capture = chunk->capture;
	const Datum *from = key_shape(capture) == backfill->key_shape ? backfill->key : NULL;
	IndexScanDesc scan = key_scan_from(chunk->table, &capture->key, GetActiveSnapshot(), from);
	TupleTableSlot *row = table_slot_create(chunk->table, NULL);
	ChunkEnd outcome = send_rows(backfill, chunk, scan, row);

	if (outcome == MORE_ROWS)
		resume_at(backfill, capture, row);
	ExecDropSingleTupleTableSlot(row);
	key_scan_end(scan);
	return outcome;
}

static void
refuse_uncaptured(Oid table)
{
	const char *name = get_rel_name(table);

	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table \"%s\" is not captured", name != NULL ? name : "(dropped)"),
			errhint("Call outbox_capture() first, so that the subscriber gets later changes too."));
}

/*
 * Returns NULL for a partition that has been detached or dropped, which has emitted its rows.
 * DDL that emits without marking rows may lock out only writers, so this takes a writer's lock.
 */
static Relation
open_table(const Backfill *backfill, Oid id)
{
	Relation table = try_table_open(id, RowExclusiveLock);

	if (table == NULL && get_rel_name(backfill->root) == NULL)
		refuse_uncaptured(backfill->root);
	if (table == NULL || id == backfill->root ||
		list_member_oid(get_partition_ancestors(id), backfill->root))
		return table;
	table_close(table, NoLock);
	return NULL;
}

/* The snapshot is taken after the lock, so that it shows a TRUNCATE or a rewrite whole. */
static ChunkEnd
send_chunk(Backfill *backfill, Oid id, Chunk *chunk)
{
	if ((chunk->table = open_table(backfill, id)) == NULL)
		return NO_MORE_ROWS;
	if ((chunk->capture = capture_plan_as(chunk->table, chunk->table)) == NULL)
		refuse_uncaptured(backfill->root);
	if (!key_is_ordered(&chunk->capture->key))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot backfill a table whose primary key is WITHOUT OVERLAPS"),
				errhint("Capture a table with an ordinary key."));
	PushActiveSnapshot(GetTransactionSnapshot());
	chunk->audience = audience_find(backfill->subscriber);
	origins_set(list_make1_int(catalog_get()->origin));

	ChunkEnd outcome = scan_chunk(backfill, chunk);

	PopActiveSnapshot();
	table_close(chunk->table, NoLock);
	return outcome;
}

/* A serializable chunk could make writers fail.  Filters run in UTC, as in the relay. */
static void
next_transaction(bool commit)
{
	if (commit)
		SPI_commit();
	else
		SPI_rollback();
	SPI_start_transaction();
	set_locally("transaction_isolation", "read committed");
	set_locally("TimeZone", "UTC0");
}

static void
report_now_and_then(Backfill *backfill)
{
	const Progress *progress = &backfill->progress;

	if (clock_now() < backfill->report_at)
		return;
	backfill->report_at = clock_now() + REPORT_EVERY;
	ereport(NOTICE, errmsg("backfill has read %lld of about %.0f rows, and emitted %lld",
						   (long long) progress->read,
						   Max(backfill->expected_rows, (double) progress->read),
						   (long long) progress->sent));
}

static void
send_table(Backfill *backfill, Oid table)
{
	MemoryContext caller = CurrentMemoryContext;
	ChunkEnd outcome;

	backfill->key = NULL;
	do
	{
		Chunk chunk = {0};

		if (TransactionIdIsValid(backfill->writer))
			XactLockTableWait(backfill->writer, NULL, NULL, XLTW_None);
		backfill->writer = InvalidTransactionId;

		MemoryContextSwitchTo(CurTransactionContext);
		outcome = send_chunk(backfill, table, &chunk);
		MemoryContextSwitchTo(caller);
		next_transaction(outcome != OVERTAKEN);
		backfill->losses =
			chunk.progress.read == 0 && outcome != NO_MORE_ROWS ? backfill->losses + 1 : 0;
		if (outcome == OVERTAKEN)
		{
			backfill->most_rows = Max((int) chunk.progress.read / 2, 1);
			continue;
		}
		backfill->most_rows = Min(2 * backfill->most_rows, CHUNK_ROWS);
		backfill->progress.read += chunk.progress.read;
		backfill->progress.sent += chunk.progress.sent;
		report_now_and_then(backfill);
	} while (outcome != NO_MORE_ROWS);
}

/* The caller chooses who gets the rows, and so must be able to read them all. */
static void
check_table(Oid table)
{
	const char *name = get_rel_name(table);

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", table));
	if (pg_class_aclcheck(table, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, get_relkind_objtype(get_rel_relkind(table)), name);
	if (check_enable_rls(table, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("row-level security could hide rows of \"%s\" from this role", name),
				errhint("Backfill as the table's owner, or as a role with BYPASSRLS."));
	if (!table_is_captured(table))
		refuse_uncaptured(table);
	if (table_is_distributed(table))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot backfill \"%s\", whose rows Citus keeps in shards", name),
				errhint("Backfill each shard on its own node."));
}

/* The table, or its partitions that store rows.  Waiting for their locks here could deadlock. */
static List *
list_tables(Backfill *backfill)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, table_with_partitions(backfill->root, NoLock))
	{
		HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(lfirst_oid(cell)));
		Form_pg_class table = tuple != NULL ? (Form_pg_class) GETSTRUCT(tuple) : NULL;

		if (table != NULL && table->relkind == RELKIND_RELATION)
		{
			tables = lappend_oid(tables, table->oid);
			backfill->expected_rows += Max(table->reltuples, 0);
		}
	}
	return tables;
}

/* CALL outbox_backfill(tbl regclass, subscriber text) */
PG_FUNCTION_INFO_V1(outbox_backfill);
Datum
outbox_backfill(PG_FUNCTION_ARGS)
{
	input_require(!PG_ARGISNULL(0), "tbl", "Pass the table's name.");
	input_require(!PG_ARGISNULL(1), "subscriber", "outbox.status lists the subscribers.");
	PreventCommandIfReadOnly("outbox_backfill()");

	Backfill backfill = {.root = PG_GETARG_OID(0),
						 .subscriber = text_to_cstring(PG_GETARG_TEXT_PP(1)),
						 .report_at = clock_now() + REPORT_EVERY,
						 .most_rows = CHUNK_ROWS};
	ListCell *cell;

	check_table(backfill.root);
	audience_find(backfill.subscriber);
	if (fcinfo->context == NULL || castNode(CallContext, fcinfo->context)->atomic)
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("outbox_backfill cannot run inside a transaction block or a function"),
				errdetail("It commits as it goes."),
				errhint("Send the CALL by itself, with autocommit on."));

	SPI_connect_ext(SPI_OPT_NONATOMIC);
	backfill.key_context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox backfill", ALLOCSET_SMALL_SIZES);

	List *tables = list_tables(&backfill);

	next_transaction(true);
	foreach(cell, tables)
		send_table(&backfill, lfirst_oid(cell));
	ereport(NOTICE, errmsg("backfill has read all %lld rows, and emitted %lld",
						   (long long) backfill.progress.read, (long long) backfill.progress.sent));

	/* This commit is as durable as the caller's settings ask, and so then are all before it. */
	durability_await_at_commit();
	SPI_commit();
	SPI_start_transaction();
	SPI_finish();
	PG_RETURN_VOID();
}
