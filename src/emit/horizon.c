/*
 * horizon.c
 *		Hands out numbers, and tells one that will never have a row from one
 *		that has none yet.
 *
 * Numbers come from a counter in shared memory, "taken".  The sequence only
 * records how far that may have gone, a block ahead.  nextval() would change
 * what lastval() gives the caller, and a reset sequence would lose events.
 *
 * A number is taken a moment before its row exists.  So an emitter first
 * publishes the number that it means to take, and the reader reads "taken", then
 * those intents, and stops below the lowest.  Whoever took a number up to the
 * "taken" that it read had published by then.
 */
#include "compat.h"

#include "catalog/pg_class.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/fmgrprotos.h"
#include "utils/snapmgr.h"

#include "base/shared.h"
#include "emit/horizon.h"
#include "store/numbers.h"

#define BLOCK_SIZE 1024

static Intent *intent;

static void
raise_taken(Database *database, uint64 number)
{
	uint64 taken = pg_atomic_read_u64(&database->taken);

	while (taken < number && !pg_atomic_compare_exchange_u64(&database->taken, &taken, number))
		;
}

/* After a restart or a new CREATE EXTENSION, "taken" has to be found from the tables. */
static Database *
attach(const Catalog *catalog)
{
	Database *database = shared_my_database();

	if (likely(database->sequence == catalog->sequence))
	{
		pg_read_barrier();
		return database;
	}

	/* A value found on a standby would be out of date by the time of its promotion. */
	PreventCommandDuringRecovery("a change to outbox");

	int64 highest = numbers_highest_used();

	if (shared)
		LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (database->sequence != catalog->sequence)
	{
		pg_atomic_write_u64(&database->taken, highest);
		pg_atomic_write_u64(&database->reserved, 0);
		pg_write_barrier();
		database->sequence = catalog->sequence;
	}
	if (shared)
		LWLockRelease(shared->lock);
	return database;
}

/*
 * Moves the sequence a block ahead.  If it is not where we left it, a restore has set it, and
 * numbers go on from there.  If outbox is not in shared_preload_libraries, each backend has a
 * counter of its own, so each must take its numbers one by one.
 */
static void
reserve_block(const Catalog *catalog, Database *database)
{
	LockDatabaseObject(RelationRelationId, catalog->sequence, 1, ExclusiveLock);

	uint64 reserved = pg_atomic_read_u64(&database->reserved);

	if (pg_atomic_read_u64(&database->taken) >= reserved)
	{
		raise_taken(database, numbers_read_sequence(catalog->sequence));
		reserved = pg_atomic_read_u64(&database->taken) + (shared ? BLOCK_SIZE : 1);
		numbers_set_sequence(catalog->sequence, (int64) reserved);
		pg_atomic_exchange_u64(&database->reserved, reserved);
	}
	UnlockDatabaseObject(RelationRelationId, catalog->sequence, 1, ExclusiveLock);
}

void
horizon_number_used(void)
{
	if (!intent)
		return;
	pg_write_barrier();
	pg_atomic_write_u64(&intent->number, 0);
}

static void
publish_intent(uint64 number)
{
	if (!shared)
		return;
	if (unlikely(!intent))
	{
		if (my_backend_slot() >= shared->nintents)
			elog(ERROR, "this kind of process cannot emit events");
		intent = &shared->intents[my_backend_slot()];
		intent->database = MyDatabaseId;
		intent->pid = MyProcPid;
	}
	pg_atomic_exchange_u64(&intent->number, number);
}

int64
horizon_take_number(const Catalog *catalog)
{
	Database *database = attach(catalog);

	Assert(!intent || pg_atomic_read_u64(&intent->number) == 0);
	for (;;)
	{
		uint64 taken = pg_atomic_read_u64(&database->taken);

		if (unlikely(taken >= pg_atomic_read_u64(&database->reserved)))
		{
			horizon_number_used();
			reserve_block(catalog, database);
			continue;
		}
		publish_intent(taken + 1);
		if (pg_atomic_compare_exchange_u64(&database->taken, &taken, taken + 1))
			return (int64) taken + 1;
	}
}

/*
 * Lowers *horizon to below every number that an emit in this database may be about to insert.
 * Returns the pid of the process with the lowest such number, or 0.
 */
static int
stop_below_intents(uint64 *horizon)
{
	int holder = 0;

	pg_memory_barrier();
	for (int i = 0; i < shared->nintents; i++)
	{
		uint64 number = pg_atomic_read_u64(&shared->intents[i].number);

		if (number == 0 || number > *horizon)
			continue;
		pg_read_barrier();
		if (shared->intents[i].database != MyDatabaseId)
			continue;
		*horizon = number - 1;
		holder = shared->intents[i].pid;
	}
	pg_memory_barrier();
	return holder;
}

int64
horizon_read(const Catalog *catalog, int64 *highest)
{
	uint64 horizon = pg_atomic_read_u64(&attach(catalog)->taken);

	*highest = (int64) horizon;
	stop_below_intents(&horizon);
	return (int64) horizon;
}

int
horizon_holder(void)
{
	return stop_below_intents(&(uint64){PG_UINT64_MAX});
}

/* Raises "taken" above the numbers of restored rows, which were not handed out here. */
PG_FUNCTION_INFO_V1(outbox_mend_sequence);
Datum
outbox_mend_sequence(PG_FUNCTION_ARGS)
{
	raise_taken(attach(catalog_lock(RowExclusiveLock)), numbers_highest_used());
	PG_RETURN_VOID();
}

/* Row trigger: keeps "taken" above the numbers that logical replication brings. */
PG_FUNCTION_INFO_V1(outbox_note_number);
Datum
outbox_note_number(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "outbox.note_number() must be called as a trigger");

	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	TupleTableSlot *row = trigger->tg_newslot ? trigger->tg_newslot : trigger->tg_trigslot;
	int column = SPI_fnumber(row->tts_tupleDescriptor, trigger->tg_trigger->tgargs[0]);
	bool isnull;

	raise_taken(attach(catalog_get()), Max(DatumGetInt64(slot_getattr(row, column, &isnull)), 0));
	return PointerGetDatum(NULL);
}
