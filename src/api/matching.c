/*
 * matching.c
 *		Lets SQL ask the rule for who gets an event.
 */
#include "compat.h"

#include "fmgr.h"

#include "routing/subscription.h"
#include "store/origins.h"

/* outbox.matches(subscriber_origin integer, topics text[], origin integer, topic text) */
PG_FUNCTION_INFO_V1(outbox_matches);
Datum
outbox_matches(PG_FUNCTION_ARGS)
{
	const text *topic = PG_GETARG_TEXT_PP(3);
	Interest interest = {PG_GETARG_INT32(0), PG_GETARG_ARRAYTYPE_P(1)};
	Envelope envelope = {PG_GETARG_INT32(2), VARDATA_ANY(topic), VARSIZE_ANY_EXHDR(topic)};

	/* Load the origins once for each query.  fn_extra only marks that this has been done. */
	if (!fcinfo->flinfo->fn_extra)
		origins_load();
	fcinfo->flinfo->fn_extra = fcinfo->flinfo;
	PG_RETURN_BOOL(interest_matches(&interest, &envelope));
}
