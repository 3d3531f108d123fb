/*
 * database_list.c
 *		Keeps the databases in shared memory in step with pg_database.
 */
#include "compat.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "utils/snapmgr.h"

#include "worker/database_list.h"

/* Only the launcher removes entries, so the pointers stay good. */
List *
database_list(void)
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
note_database(const FormData_pg_database *row, uint64 refresh, bool wake)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);

	Database *database = shared_find_database(row->oid, wake);

	if (database)
	{
		/* A limit below -1 marks a database whose DROP was interrupted. */
		database->closed = !row->datallowconn || row->datconnlimit < -1;
		database->refresh = refresh;
		if (wake)
			database->wake_at = 0;
	}
	LWLockRelease(shared->lock);
}

bool
database_is_in_use(const Database *database)
{
	return database->relay || database->claims > 0;
}

void
database_list_refresh(bool wake_all)
{
	MemoryContext caller = CurrentMemoryContext;
	List *entries = database_list(); /* first, so that none is newer than our snapshot */
	uint64 refresh = ++shared->refresh;
	HeapTuple tuple;
	ListCell *cell;

	StartTransactionCommand();
	GetTransactionSnapshot();

	Relation table = table_open(DatabaseRelationId, AccessShareLock);
	TableScanDesc scan = table_beginscan_catalog(table, 0, NULL);

	while ((tuple = heap_getnext(scan, ForwardScanDirection)))
		note_database((Form_pg_database) GETSTRUCT(tuple), refresh, wake_all);
	table_endscan(scan);
	table_close(table, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	foreach(cell, entries)
	{
		const Database *database = lfirst(cell);

		if (database->refresh != refresh && !database_is_in_use(database))
			hash_search(shared_databases, &database->oid, HASH_REMOVE, NULL);
	}
	LWLockRelease(shared->lock);
}
