/*
 * census.c
 *		Keeps the databases in shared memory in step with pg_database.
 */
#include "compat.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "utils/snapmgr.h"

#include "relay/census.h"

/* Only the launcher removes entries, so the pointers stay good. */
List *
census_list(void)
{
	List *entries = NIL;
	HASH_SEQ_STATUS scan;
	Database *database;

	LWLockAcquire(shared->lock, LW_SHARED);
	hash_seq_init(&scan, shared_databases);
	while ((database = hash_seq_search(&scan)))
		entries = lappend(entries, database);
	LWLockRelease(shared->lock);
	return entries;
}

static void
note_database(const FormData_pg_database *row, uint64 census, bool wake)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);

	Database *database = shared_find_database(row->oid, wake);

	if (database)
	{
		/* A limit below -1 marks a database whose DROP was interrupted. */
		database->closed = !row->datallowconn || row->datconnlimit < -1;
		database->census = census;
		if (wake)
			database->wake_at = 0;
	}
	LWLockRelease(shared->lock);
}

bool
census_is_in_use(const Database *database)
{
	return database->relay || database->claims > 0 || shared_count_assistants(database->oid) > 0;
}

void
census_take(bool wake_all)
{
	MemoryContext caller = CurrentMemoryContext;
	List *entries = census_list(); /* first, so that none is newer than our snapshot */
	uint64 census = ++shared->census;
	HeapTuple tuple;
	ListCell *cell;

	StartTransactionCommand();
	GetTransactionSnapshot();

	Relation table = table_open(DatabaseRelationId, AccessShareLock);
	TableScanDesc scan = table_beginscan_catalog(table, 0, NULL);

	while ((tuple = heap_getnext(scan, ForwardScanDirection)))
		note_database((Form_pg_database) GETSTRUCT(tuple), census, wake_all);
	table_endscan(scan);
	table_close(table, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	foreach(cell, entries)
	{
		const Database *database = lfirst(cell);

		if (database->census != census && !census_is_in_use(database))
			hash_search(shared_databases, &database->oid, HASH_REMOVE, NULL);
	}
	LWLockRelease(shared->lock);
}
