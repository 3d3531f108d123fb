/*
 * survey.h
 *		What a backend can learn of the backlogs, as of the active snapshot.
 */
#ifndef OUTBOX_SURVEY_H
#define OUTBOX_SURVEY_H

#include "utils/hsearch.h"

#include "reader/router.h"
#include "store/log.h"
#include "store/sql.h"

/* What one subscriber is owed beyond its exact chunks and parked events. */
typedef struct Account
{
	Subscription subscription; /* first: the router points to it */
	const RangeSet *unread;	   /* of its origin */

	/* By changes that the relay has yet to apply */
	RangeSet joined;
	RangeSet added;
	RangeSet skipped;

	/* Set by tally.c */
	int64 events; /* may be negative */
	int64 first;  /* of the events added; 0 if there are none */
} Account;

typedef struct Survey
{
	int32 origin;
	List *accounts;
	HTAB *accounts_by_id;
	Router *router;
	List *origins; /* one, or in a copy a few */
	List *unread;  /* a RangeSet for each */
	RangeSet erased;
	RangeSet numbers; /* all that has to be looked up in the log */
} Survey;

/* Of one subscriber, or with NULL of all. */
extern void survey_begin(Survey *survey, const int64 *subscriber);
extern Account *survey_find(const Survey *survey, const NullableDatum *subscriber);

/* For a row among survey->numbers: the Accounts with its topic, and whether one is owed it. */
extern const List *survey_match(const Survey *survey, const LogRow *row);
extern bool survey_owes(const Survey *survey, const Account *account, const LogRow *row);

/* Is the subscriber, or with NULL any, still owed one of these events, wherever it is kept? */
extern bool survey_is_owed(const int64 *subscriber, const RangeSet *numbers);

#endif
