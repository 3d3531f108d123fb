/*
 * status.c
 *		What outbox.status, outbox_trace and outbox_subscribe cannot find out in SQL.
 */
#include "compat.h"

#include "access/htup_details.h"
#include "access/xlog.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "clock.h"
#include "emit/horizon.h"
#include "settings.h"
#include "shared.h"
#include "store/tally.h"
#include "store/unread.h"

/* Relays take turns of a second, so a shorter wait is no news. */
#define NOTABLE_WAIT SECONDS(1)

static const char *
relay_problem(void)
{
	if (!shared)
		return "outbox is not in shared_preload_libraries: add it, and restart the server";
	if (RecoveryInProgress())
		return "this server is a standby";
	if (!settings.enabled)
		return "outbox.enabled is off";

	const Database *database = shared_my_database();
	TimestampTz waiting_since = database->waiting_since;
	bool waiting = waiting_since != 0 && waiting_since < GetCurrentTimestamp() - NOTABLE_WAIT;

	if (waiting && database->closed)
		return "the database does not allow connections";
	if (waiting || (!shared->launcher && !database->relay))
		return "no worker slot is free: raise max_worker_processes";
	if (database->problem == PROBLEM_VERSION)
		return "the library cannot serve the installed version: see the server log";
	if (database->problem == PROBLEM_STANDBY)
		return "the relay waits for a synchronous standby: see synchronous_standby_names";
	if (database->problem == PROBLEM_HORIZON && horizon_holder() != 0)
		return psprintf("the relay waits for an outbox_emit in process %d: see pg_stat_activity",
						horizon_holder());
	if (database->problem == PROBLEM_STORE)
		return "the relay cannot use its tables: look for a lock on them, or an error in the server log";
	return NULL;
}

PG_FUNCTION_INFO_V1(outbox_relay_problem);
Datum
outbox_relay_problem(PG_FUNCTION_ARGS)
{
	const char *problem = relay_problem();

	if (!problem)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(problem));
}

PG_FUNCTION_INFO_V1(outbox_warn_unless_preloaded);
Datum
outbox_warn_unless_preloaded(PG_FUNCTION_ARGS)
{
	if (!shared && !IsBinaryUpgrade)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("outbox is not in shared_preload_libraries"),
				errdetail("Events are stored, but nothing sends them."),
				errhint("Add outbox to shared_preload_libraries, and restart the server."));
	PG_RETURN_VOID();
}

/* Fills in a pid and an xid.  A prepared transaction has no pid. */
static void
describe_transaction(TransactionId xid, Datum *values, bool *nulls)
{
	int pid = TransactionIdIsValid(xid) ? BackendXidGetPid(xid) : 0;

	values[0] = Int32GetDatum(pid);
	nulls[0] = pid == 0;
	values[1] = TransactionIdGetDatum(xid);
	nulls[1] = !TransactionIdIsValid(xid);
}

static TupleDesc
result_columns(FunctionCallInfo fcinfo)
{
	TupleDesc columns;

	if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	return BlessTupleDesc(columns);
}

typedef struct SurveyResult
{
	List *accounts;
	Datum values[5];
	bool nulls[5];
} SurveyResult;

PG_FUNCTION_INFO_V1(outbox_survey);
Datum
outbox_survey(PG_FUNCTION_ARGS)
{
	FuncCallContext *call;

	if (SRF_IS_FIRSTCALL())
	{
		call = SRF_FIRSTCALL_INIT();

		MemoryContext caller = MemoryContextSwitchTo(call->multi_call_memory_ctx);
		SurveyResult *result = palloc0(sizeof(SurveyResult));
		TransactionId open_xid;

		result->accounts = tally_backlogs(&open_xid);
		describe_transaction(open_xid, &result->values[3], &result->nulls[3]);
		call->user_fctx = result;
		call->tuple_desc = result_columns(fcinfo);
		MemoryContextSwitchTo(caller);
	}
	call = SRF_PERCALL_SETUP();

	SurveyResult *result = call->user_fctx;

	if (call->call_cntr >= (uint64) list_length(result->accounts))
		SRF_RETURN_DONE(call);

	const Account *account = list_nth(result->accounts, (int) call->call_cntr);

	result->values[0] = Int64GetDatum(account->subscription.id);
	result->values[1] = Int64GetDatum(account->events);
	result->values[2] = Int64GetDatum(account->first);
	result->nulls[2] = account->first == 0;
	SRF_RETURN_NEXT(
		call, HeapTupleGetDatum(heap_form_tuple(call->tuple_desc, result->values, result->nulls)));
}

PG_FUNCTION_INFO_V1(outbox_first_open);
Datum
outbox_first_open(PG_FUNCTION_ARGS)
{
	RangeSet among = rangeset_from_datum(PG_GETARG_DATUM(1));
	int64 sequence;
	Datum values[3];
	bool nulls[3] = {false};
	TransactionId xid = unread_first_open(PG_GETARG_TEXT_PP(0), &among, &sequence);

	if (!TransactionIdIsValid(xid))
		PG_RETURN_NULL();
	values[0] = Int64GetDatum(sequence);
	describe_transaction(xid, &values[1], &nulls[1]);
	return HeapTupleGetDatum(heap_form_tuple(result_columns(fcinfo), values, nulls));
}

PG_FUNCTION_INFO_V1(outbox_still_to_come);
Datum
outbox_still_to_come(PG_FUNCTION_ARGS)
{
	RangeSet numbers = unread_still_to_come(PG_GETARG_TIMESTAMPTZ(0));

	return rangeset_datum(&numbers);
}
