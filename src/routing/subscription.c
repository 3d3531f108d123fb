/*
 * subscription.c
 *		Says whether a subscriber gets an event.
 *
 * The relay, the status, traces and replays all ask here, SQL through outbox.matches().
 */
#include "compat.h"

#include "utils/datum.h"
#include "utils/memutils.h"

#include "event/topic.h"
#include "routing/subscription.h"

static List *own_origins;

void
origins_set(const List *origins)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	List *copy = list_copy(origins);

	list_free(own_origins);
	own_origins = copy;
	MemoryContextSwitchTo(caller);
}

bool
origin_is_own(int32 origin)
{
	return list_member_int(own_origins, origin);
}

/* An array stores its elements one after the other, and leaves the null ones out. */
const text *
interest_next_pattern(const Interest *interest, const text *previous)
{
	const char *next = previous ? (const char *) previous + INTALIGN(VARSIZE(previous)) :
								  ARR_DATA_PTR(interest->topics);

	return next < (char *) interest->topics + VARSIZE(interest->topics) ? (const text *) next :
																		  NULL;
}

bool
interest_matches(const Interest *interest, const Envelope *envelope)
{
	/* Restored events are only for restored subscribers, until outbox_activate. */
	if (!origin_is_own(envelope->origin) && interest->origin == linitial_int(own_origins))
		return false;

	for (const text *pattern = NULL; (pattern = interest_next_pattern(interest, pattern));)
		if (topic_matches(VARDATA(pattern), VARSIZE(pattern) - VARHDRSZ, envelope->topic,
						  envelope->topic_length))
			return true;
	return false;
}

static void *
copy_varlena(const void *value)
{
	return value ? DatumGetPointer(datumCopy(PointerGetDatum(value), false, -1)) : NULL;
}

/* The copy is in the current memory context. */
Options
options_copy(const Options *options)
{
	Options copy = *options;
	size_t steps_size = options->policy.nsteps * sizeof(int64);

	copy.name = pstrdup(options->name);
	copy.interest.topics = copy_varlena(options->interest.topics);
	copy.filter = copy_varlena(options->filter);
	copy.policy.steps = memcpy(palloc(steps_size), options->policy.steps, steps_size);
	return copy;
}

void
options_free(Options *options)
{
	pfree(options->name);
	pfree(options->interest.topics);
	pfree(unconstify(int64 *, options->policy.steps));
	if (options->filter)
		pfree(options->filter);
}
