/*
 * inbox.c
 *		outbox_inbox.
 */
#include "compat.h"

#include "base/input.h"
#include "store/inbox.h"

#define MAX_CONSUMER_BYTES 255
#define MAX_EVENT_ID_BYTES 1024
#define HINT "Pass the consumer's name and the \"id\" in the event's body."

static Datum
checked_argument(FunctionCallInfo fcinfo, int position, const char *name, int limit)
{
	input_require(!PG_ARGISNULL(position), name, HINT);

	const text *value = PG_GETARG_TEXT_PP(position);
	int length = VARSIZE_ANY_EXHDR(value);

	if (length == 0 || length > limit)
		input_error(length == 0 ? ERRCODE_INVALID_PARAMETER_VALUE : ERRCODE_PROGRAM_LIMIT_EXCEEDED,
					errmsg("%s must have from 1 to %d bytes", name, limit), errhint(HINT));
	return PointerGetDatum(value);
}

/* outbox_inbox(consumer text, event_id text) */
PG_FUNCTION_INFO_V1(outbox_inbox);
Datum
outbox_inbox(PG_FUNCTION_ARGS)
{
	Datum consumer = checked_argument(fcinfo, 0, "consumer", MAX_CONSUMER_BYTES);
	Datum event_id = checked_argument(fcinfo, 1, "event_id", MAX_EVENT_ID_BYTES);

	PG_RETURN_BOOL(inbox_remember(consumer, event_id));
}
