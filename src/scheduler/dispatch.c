/*
 * dispatch.c
 *		Makes requests out of lanes, and applies the replies.
 *
 * A request goes feed_take(), request_launch(), request_end().  A lane is in at
 * most one request, and only with items from its head: that is what keeps order.
 */
#include "compat.h"

#include "scheduler/journal.h"
#include "scheduler/lane.h"

#define POSTPONEMENT MILLISECONDS(50)

/* Picks the line to serve now, or sets the timer for when there may be one. */
static bool
choose_line(Feed *feed, Instant now, Line *chosen)
{
	Instant soonest = NEVER;

	for (int i = 0; i < NLINES; i++)
	{
		Line line = (feed->turn + i) % NLINES;

		if (feed->line_lengths[line] == 0)
			continue;

		Instant at = pace_next_start(&feed->pace, &feed->policy, line, now);

		if (at <= now)
		{
			*chosen = line;
			return true;
		}
		soonest = Min(soonest, at);
	}
	if (!pairingheap_is_empty(&feed->waiting))
		soonest = Min(
			soonest, pairingheap_container(Lane, timer, pairingheap_first(&feed->waiting))->due_at);
	feed_wake(feed, soonest);
	return false;
}

/*
 * First come, first served, while that works.  When it does not, the bad
 * entities are likely all at the front, so every other try is from the back.
 */
static Lane *
first_lane(Feed *feed, Line line)
{
	const Pace *pace = &feed->pace;

	if (line == LINE_FRESH && (pace_is_troubled(pace) || pace->counted >= pace->window))
	{
		feed->from_back = !feed->from_back;
		if (feed->from_back)
			return dlist_tail_element(Lane, node, &feed->lines[line]);
	}
	return dlist_head_element(Lane, node, &feed->lines[line]);
}

/* A probe or an event that has failed travels alone, so that the reply is about it alone. */
static int
batch_limit(const Feed *feed, const Lane *lane)
{
	if (lane->failure || pace_is_down(&feed->pace))
		return 1;
	return Min(lane->batch_limit, feed->policy.batch_size);
}

/* The next request that may start now, or NULL. */
Request *
feed_take(Feed *feed, Instant now)
{
	Line line;

	if (!feed_is_sending(feed) || !choose_line(feed, now, &line))
		return NULL;

	Lane *lane = first_lane(feed, line);
	int limit = Min(batch_limit(feed, lane), feed->weight);
	Request *request =
		MemoryContextAlloc(scheduler.context, offsetof(Request, cargo) + limit * sizeof(Cargo));

	request->feed = feed;
	request->line = line;
	request->launched = request->counted = false;
	request->ncargo = 0;
	feed->turn = line + 1;
	feed->probed |= line == LINE_FRESH && pace_is_down(&feed->pace);
	do
	{
		limit = Min(limit, batch_limit(feed, lane));
		lane_set_state(feed, lane, LANE_SENDING);
		for (LaneItem *item = lane->head; item && request->ncargo < limit; item = item->next)
		{
			request->cargo[request->ncargo++] = (Cargo){lane, item};
			lane->nsending++;
		}
		lane = feed->line_lengths[line] ? dlist_head_element(Lane, node, &feed->lines[line]) : NULL;
	} while (lane && request->ncargo < Min(limit, batch_limit(feed, lane)));

	/* The store may have more, and no reply may come to prompt a look. */
	if (!lane && (feed->behind || (feed->nevicted > 0 && feed->revive_at != NEVER)))
		feed_wake(feed, feed->behind ? now : feed->revive_at);
	return request;
}

/* Guesses which events will be sent after this request, so that they can be read with it. */
int
feed_peek(const Request *request, EventRef *events, int max)
{
	const Feed *feed = request->feed;
	const Cargo *last = &request->cargo[request->ncargo - 1];
	int count = 0;
	dlist_iter iterator;

	dlist_foreach(iterator, unconstify(dlist_head *, &feed->lines[request->line]))
	{
		if (count == max)
			break;
		events[count++] = dlist_container(Lane, node, iterator.cur)->head->event;
	}
	if (!last->lane->failure)
		for (const LaneItem *item = last->item->next; item && count < max; item = item->next)
			events[count++] = item->event;
	return count;
}

static int
count_sent(const Request *request)
{
	int count = 0;

	for (int i = 0; i < request->ncargo; i++)
		count += !request->cargo[i].item->dropped;
	return count;
}

/*
 * Says that the request goes out with its first ncargo events, less those that
 * the caller has marked as dropped.  If that leaves none, the request is over,
 * and the result is false.
 */
bool
request_launch(Request *request, int ncargo, Instant now)
{
	Feed *feed = request->feed;

	while (request->ncargo > ncargo)
	{
		Lane *lane = request->cargo[--request->ncargo].lane;

		if (--lane->nsending == 0)
			lane_requeue(feed, lane, now);
	}

	request->nsent = count_sent(request);
	if (request->nsent == 0)
	{
		request_end(request, &(Reply){.outcome = OUTCOME_ACKNOWLEDGED}, now);
		return false;
	}
	request->launched = request->counted = true;
	request->started_at = now;
	request->round = feed->pace.round;
	dlist_push_tail(&feed->requests, &request->node);
	pace_started(&feed->pace, &feed->policy, request->line, now);
	return true;
}

static void
stop_counting(Feed *feed, Request *request)
{
	if (!request->counted)
		return;
	request->counted = false;
	dlist_delete(&request->node);
	feed->pace.counted--;
}

/* Old requests that a newer one has overtaken are stuck, and give up their room in the window. */
static void
write_off_stragglers(Feed *feed, const Request *answered, Instant now)
{
	Instant cutoff = Min(answered->started_at, now - pace_patience(&feed->pace));

	while (!dlist_is_empty(&feed->requests))
	{
		Request *oldest = dlist_head_element(Request, node, &feed->requests);

		if (oldest->started_at >= cutoff)
			break;
		stop_counting(feed, oldest);
	}
}

static void
acknowledge(Feed *feed, Lane *lane, int nitems)
{
	for (int i = 0; i < nitems; i++)
		lane_finish_head(feed, lane);
	lane->revived = false;
	if (lane->batch_limit <= feed->policy.batch_size)
		lane->batch_limit *= 2;
}

/*
 * The head of the lane has failed by itself.  Silence counts against it only
 * if the receiver has been answering others since it last failed.
 */
static void
fail(Feed *feed, Lane *lane, const Reply *reply, int64 latency, Instant now)
{
	const Pace *pace = &feed->pace;
	Failure failure = lane->failure ? *lane->failure : (Failure){0};
	bool suspect = reply->outcome == OUTCOME_UNAVAILABLE && !pace_is_silent(pace);
	bool at_fault = reply->outcome == OUTCOME_REFUSED ||
					(suspect && failure.attempts > 0 && pace->answers > lane->answers_at_failure);

	/* The first failure is counted on credit: alone, it never makes a dead letter. */
	failure.strikes += at_fault || (suspect && failure.attempts == 0 && pace->answers > 0);
	failure.attempts += failure.attempts < PG_INT32_MAX;
	failure.strikes = Min(failure.strikes, PG_INT32_MAX - 1);
	failure.sequence = lane->head->event.sequence;
	failure.status = reply->status;
	failure.error = reply->error;
	failure.response = reply->response;
	lane->revived = false;

	if (at_fault && feed->policy.max_attempts > 0 && failure.strikes >= feed->policy.max_attempts)
	{
		journal_dead(feed, &failure);
		lane_finish_head(feed, lane);
		return;
	}
	lane_set_failure(feed, lane, &failure);
	lane->answers_at_failure = pace->answers;
	lane->due_at = now + pace_retry_delay(&feed->policy, &failure, !at_fault, latency, now);
	lane_park(feed, lane, lane_keeps_failing(lane) ? lane->nitems : 1);
	journal_lane(feed, lane);
}

static void
settle_lane(Request *request, Lane *lane, const Reply *reply, Instant now)
{
	Feed *feed = request->feed;
	int nitems = lane->nsending;

	lane->nsending = 0;
	lane_set_state(feed, lane, LANE_IDLE);
	if (reply->outcome == OUTCOME_ACKNOWLEDGED)
		acknowledge(feed, lane, nitems);
	else
	{
		int before = lane->nitems;

		lane_finish_dropped(feed, lane, nitems);
		nitems -= before - lane->nitems;

		if (reply->outcome == OUTCOME_POSTPONED)
			lane->due_at = now + POSTPONEMENT;
		else if (reply->outcome != OUTCOME_GONE && nitems > 0)
		{
			if (request->nsent == 1)
				fail(feed, lane, reply, now - request->started_at, now);
			else if (reply->outcome != OUTCOME_UNREACHABLE)
				lane->batch_limit = request->nsent / 2;
		}
	}
	lane_requeue(feed, lane, now);
}

static void
note_reply(Request *request, const Reply *reply, Instant now)
{
	Feed *feed = request->feed;
	Passage passage = {.line = request->line,
					   .round = request->round,
					   .latency = now - request->started_at,
					   .awaited = scheduler.awaited_at >= request->started_at};

	stop_counting(feed, request);
	pace_ended(&feed->pace, request->line);
	if (reply->outcome == OUTCOME_POSTPONED)
		return;

	if (reply->outcome == OUTCOME_ACKNOWLEDGED)
	{
		write_off_stragglers(feed, request, now);
		feed->journal.delivered += request->nsent;
		feed->last_success_at = now;
	}
	else
	{
		if (feed->last_error)
			pfree(feed->last_error);
		feed->last_error = MemoryContextStrdup(scheduler.context, reply->error);
		feed->journal.failed = true;
		feed->disabled |= reply->outcome == OUTCOME_GONE;
	}
	pace_replied(&feed->pace, &feed->policy, reply, &passage, now);
	journal_progress(feed);
}

/* Frees the request.  Only a postponed one may end without having been launched. */
void
request_end(Request *request, const Reply *reply, Instant now)
{
	if (request->launched)
		note_reply(request, reply, now);
	for (int i = 0; i < request->ncargo;)
	{
		Lane *lane = request->cargo[i].lane;

		i += lane->nsending;
		settle_lane(request, lane, reply, now);
	}
	feed_wake(request->feed, now);
	pfree(request);
}
