/*
 * filter.c
 *		Runs jsonpath filters.
 *
 * A short jsonpath can run for minutes on a tiny payload, and the relay has one
 * thread.  So each run has a time limit, and each filter about a tenth of the
 * thread.
 */
#include "compat.h"

#include "miscadmin.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/timeout.h"

#include "reader/filter.h"

#define TIME_LIMIT_MS 100
#define BYTES_PER_EXTRA_MS 10000

#define FREE_TIME 20 /* microseconds a run */
#define REST_PER_WORK 10
#define REST_AFTER_ERROR SECONDS(1)
#define SAVED_REST SECONDS(1)

static bool
ends_in_filter(JsonPath *path)
{
	JsonPathItem item;
	JsonPathItem next;

	jspInit(&item, path);
	while (jspGetNext(&item, &next))
		item = next;
	return item.type == jpiFilter;
}

/* "$ ? (test)" matches if it selects anything; another path, unless it is false, null or empty. */
static bool
filter_matches(JsonPath *filter, Jsonb *payload)
{
	static Jsonb *no_variables;
	LOCAL_FCINFO(call, 4);
	bool selects = ends_in_filter(filter);
	JsonbValue scalar;

	if (!no_variables)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		no_variables = DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum("{}")));
		MemoryContextSwitchTo(caller);
	}
	InitFunctionCallInfoData(*call, NULL, 4, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){PointerGetDatum(payload), false};
	call->args[1] = (NullableDatum){PointerGetDatum(filter), false};
	call->args[2] = (NullableDatum){PointerGetDatum(no_variables), false};
	call->args[3] = (NullableDatum){BoolGetDatum(true), false};

	Datum result = selects ? jsonb_path_exists_tz(call) : jsonb_path_query_first_tz(call);

	if (call->isnull || selects)
		return !call->isnull && DatumGetBool(result);
	if (!JsonbExtractScalar(&DatumGetJsonbP(result)->root, &scalar))
		return true;
	return scalar.type == jbvBool ? scalar.val.boolean : scalar.type != jbvNull;
}

static void
time_is_up(void)
{
	QueryCancelPending = InterruptPending = true;
}

/* Returns whether it rang.  Only then is a pending cancel ours to take back. */
static bool
stop_timer(TimeoutId timeout)
{
	disable_timeout(timeout, true);

	bool rang = get_timeout_indicator(timeout, true);

	if (rang)
		QueryCancelPending = false;
	return rang;
}

bool
filter_run(JsonPath *filter, Jsonb *payload, Instant *rested_at)
{
	static TimeoutId timeout = MAX_TIMEOUTS;
	MemoryContext caller = CurrentMemoryContext;
	Instant start = clock_now();
	volatile bool matches = false;

	if (timeout == MAX_TIMEOUTS)
		timeout = RegisterTimeout(USER_TIMEOUT, time_is_up);
	enable_timeout_after(timeout, TIME_LIMIT_MS + (int) (VARSIZE(payload) / BYTES_PER_EXTRA_MS));
	PG_TRY();
	{
		matches = filter_matches(filter, payload);
	}
	PG_CATCH();
	{
		bool timed_out = stop_timer(timeout);

		if (!timed_out && geterrcode() == ERRCODE_QUERY_CANCELED)
			PG_RE_THROW();
		*rested_at = clock_now() + REST_AFTER_ERROR;
		MemoryContextSwitchTo(caller);

		/* The message may quote the payload, which a monitor must not see. */
		ErrorData *error = CopyErrorData();
		bool quotes_data = ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_DATA_EXCEPTION;

		FlushErrorState();
		if (timed_out)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("filter took too long"));
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("filter raised an error: %s",
					   quotes_data ? psprintf("SQLSTATE %s", unpack_sql_state(error->sqlerrcode)) :
									 error->message));
	}
	PG_END_TRY();
	stop_timer(timeout);

	int64 work = Max(clock_now() - start - FREE_TIME, 0);

	*rested_at = Max(*rested_at, start - SAVED_REST) + REST_PER_WORK * work;
	return matches;
}

PG_FUNCTION_INFO_V1(outbox_filter_matches);
Datum
outbox_filter_matches(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(filter_matches(PG_GETARG_JSONPATH_P(1), PG_GETARG_JSONB_P(0)));
}

PG_FUNCTION_INFO_V1(outbox_filter_run);
Datum
outbox_filter_run(PG_FUNCTION_ARGS)
{
	Instant rested_at = 0;

	PG_RETURN_BOOL(filter_run(PG_GETARG_JSONPATH_P(1), PG_GETARG_JSONB_P(0), &rested_at));
}
