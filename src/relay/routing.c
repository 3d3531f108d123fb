/*
 * routing.c
 *		A subscriber wants an event if its topics match, the event is within the
 *		scope of its subscription, and its filter does not say no.
 */
#include "compat.h"

#include "relay/loader.h"
#include "relay/roster.h"
#include "relay/routing.h"
#include "store/origins.h"
#include "store/transaction.h"

typedef struct Trial
{
	Subscriber *subscriber;
	const EventRef *event;
	bool matches;
} Trial;

static void
try_filter(void *argument)
{
	Trial *trial = argument;

	trial->matches = loader_passes_filter(trial->subscriber, trial->event);
}

/* Only keeps the backlog true.  In doubt the event is owed, and delivery asks again. */
static bool
filter_may_match(Subscriber *subscriber, const EventRef *event, Instant now)
{
	Trial trial = {subscriber, event, true};

	if (!subscriber->subscription.filter || subscriber->filter_rested_at > now)
		return true;
	if (transaction_attempt(try_filter, &trial))
		subscriber->filter_rested_at = Max(subscriber->filter_rested_at, now + RETRY_AFTER_ERROR);
	loader_release();
	return trial.matches;
}

int
routing_route(const Sighting *sighting, Instant now)
{
	if (!origin_is_own(sighting->origin))
		return 0;

	const List *matches = roster_match(sighting->topic, sighting->topic_length);
	const EventRef *event = &sighting->entry.event;
	ListCell *cell;

	foreach(cell, matches)
	{
		Subscriber *subscriber = lfirst(cell);

		if (rangeset_contains(&subscriber->subscription.scope, event->sequence) &&
			filter_may_match(subscriber, event, now))
			feed_route(subscriber->feed, &sighting->entry, now);
	}
	return list_length(matches);
}
