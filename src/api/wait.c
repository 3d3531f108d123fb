/*
 * wait.c
 *		outbox_wait.
 *
 * Each look takes a snapshot of its own, whatever the caller's isolation level:
 * it is other processes' progress that we are waiting for.
 */
#include "compat.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "clock.h"
#include "shared.h"
#include "store/survey.h"
#include "store/unread.h"

#define SHORTEST_PAUSE MILLISECONDS(2)
#define LONGEST_PAUSE MILLISECONDS(50)

static RangeSet
find_committed(void)
{
	PushActiveSnapshot(GetLatestSnapshot());

	RangeSet to_come = unread_still_to_come(DT_NOEND);

	PopActiveSnapshot();
	return rangeset_complement(&to_come);
}

static bool
is_owed(const int64 *subscriber, const RangeSet *numbers)
{
	MemoryContext look =
		AllocSetContextCreate(CurrentMemoryContext, "outbox wait", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(look);

	PushActiveSnapshot(GetLatestSnapshot());

	bool owed = survey_is_owed(subscriber, numbers);

	PopActiveSnapshot();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(look);
	return owed;
}

static void
hurry_relay(void)
{
	Database *database = shared_my_database();

	pg_atomic_write_u32(&database->hurry, 1);
	shared_wake(database->relay);
}

PG_FUNCTION_INFO_V1(outbox_wait);
Datum
outbox_wait(PG_FUNCTION_ARGS)
{
	int64 id = PG_ARGISNULL(0) ? 0 : PG_GETARG_INT64(0);
	Instant start = clock_now();
	Instant deadline =
		start + (PG_ARGISNULL(1) ? 0 : interval_microseconds(PG_GETARG_INTERVAL_P(1)));
	RangeSet committed = find_committed();

	for (;;)
	{
		Instant before = clock_now();

		if (!is_owed(PG_ARGISNULL(0) ? NULL : &id, &committed))
			PG_RETURN_BOOL(true);

		Instant now = clock_now();
		int64 pause = Min(SHORTEST_PAUSE + (now - start) / 8, LONGEST_PAUSE) + 4 * (now - before);

		if (now >= deadline)
			PG_RETURN_BOOL(false);
		hurry_relay();
		WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
				  clock_milliseconds_until(Min(now + pause, deadline), now), PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}
