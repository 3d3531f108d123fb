/*
 * attempts.h
 *		The record of attempts: outbox.attempt_set.
 */
#ifndef OUTBOX_ATTEMPTS_H
#define OUTBOX_ATTEMPTS_H

#include "nodes/pg_list.h"

#include "base/clock.h"
#include "base/rangeset.h"

/* The numbers in a set differ by less than this.  The view outbox.attempts relies on it too. */
#define ATTEMPT_SET_SPAN 512

/* Attempts at several events that went alike, and at the same time. */
typedef struct AttemptSet
{
	int64 subscriber;
	const text *tenant; /* NULL if the subscriber has none */
	Instant started_at;
	Instant ended_at;
	int attempt;
	int status;
	const char *error;
	const char *response;
	RangeSet numbers;
	bool may_be_erased; /* it is for one event, which left the backlog during the request */
} AttemptSet;

/* Returns false if a user has locked the table.  Without this call, the others would wait. */
extern bool attempts_try_lock(void);

/* Takes a List of AttemptSet. */
extern void attempts_save(const List *sets);

/*
 * Removes the subscriber's oldest failures, and returns a floor for the next call: none began
 * before that.  The search stops there, since an old snapshot keeps all that was ever removed.
 */
extern Instant attempts_trim(int64 subscriber, Instant floor);

/* Removes some of the attempts at these events.  Returns true once none is left. */
extern bool attempts_forget(const RangeSet *numbers, bool were_erased);

#endif
