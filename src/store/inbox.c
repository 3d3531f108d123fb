/*
 * inbox.c
 *		Adds to outbox.inbox, and prunes it.
 *
 * A consumer's server may have no relay, so each new id also removes a few expired ones.
 */
#include "compat.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/settings.h"
#include "store/durability.h"
#include "store/inbox.h"
#include "store/sql.h"

/* Ids are kept for the longer of these: some days, or some times our own outbox.retention. */
#define KEEP_DAYS 30
#define KEEP_RETENTIONS 10

#define PRUNE_ROWS 4   /* more than the one added, so that a surplus shrinks */
#define PRUNE_LOOKS 64 /* counting rows that other callers are removing */
#define PRUNE_REWIND_MS 10000

static Statement insert_id = {
	"INSERT INTO outbox.inbox (consumer, event_id) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true",
	{TEXTOID, TEXTOID},
	.is_volatile = true};

static TimestampTz
expiry_cutoff(TimestampTz now)
{
	return now -
		   Max(KEEP_DAYS * USECS_PER_DAY, KEEP_RETENTIONS * USECS_PER_SEC * settings.retention);
}

/*
 * A DELETE, even with SKIP LOCKED, would bring serialization failures to callers above READ
 * COMMITTED that have nothing to do with each other.  So this reads outside the caller's snapshot,
 * which takes no predicate locks, and passes over any row that it cannot remove at once.
 *
 * Removed rows stay in the index while any snapshot can see them.  To avoid walking over them on
 * every call, a session goes on from where it stopped, and only now and then starts again for rows
 * whose removal was rolled back.
 */
static void
prune(void)
{
	static TimestampTz position = DT_NOBEGIN;
	static TimestampTz rewound_at = 0;
	TimestampTz now = GetCurrentTimestamp();
	Oid schema = get_namespace_oid("outbox", false);
	Relation table = table_open(get_relname_relid("inbox", schema), RowExclusiveLock);
	Relation index = index_open(get_relname_relid("inbox_received_at", schema), AccessShareLock);
	AttrNumber received_at = index->rd_index->indkey.values[0];
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple row;
	int removed = 0;

	if (now < rewound_at || TimestampDifferenceExceeds(rewound_at, now, PRUNE_REWIND_MS))
	{
		position = DT_NOBEGIN;
		rewound_at = now;
	}
	ScanKeyInit(&keys[0], received_at, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(position));
	ScanKeyInit(&keys[1], received_at, BTLessStrategyNumber, F_TIMESTAMPTZ_LT,
				TimestampTzGetDatum(expiry_cutoff(now)));

	scan = systable_beginscan_ordered(table, index, SnapshotSelf, lengthof(keys), keys);
	for (int looks = 0; looks < PRUNE_LOOKS && removed < PRUNE_ROWS; looks++)
	{
		TM_FailureData failure;
		bool is_null;

		if ((row = systable_getnext_ordered(scan, ForwardScanDirection)) == NULL)
			break;
		position =
			DatumGetTimestampTz(heap_getattr(row, received_at, RelationGetDescr(table), &is_null));
		if (table_tuple_delete(table, &row->t_self, GetCurrentCommandId(true), SnapshotSelf,
							   InvalidSnapshot, false, &failure, false) == TM_Ok)
			removed++;
	}
	systable_endscan_ordered(scan);
	index_close(index, AccessShareLock);
	table_close(table, NoLock);
}

bool
inbox_remember(Datum consumer, Datum event_id)
{
	if (sql_run(&insert_id, consumer, event_id).count == 0)
	{
		durability_await_at_commit();
		return false;
	}
	prune();
	return true;
}
