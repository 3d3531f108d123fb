/*
 * dispatch.c
 *		Makes requests out of lanes, and applies the replies.
 *
 * A request goes feed_take(), request_launch(), request_end().  A lane is in at
 * most one request, and only with items from its head: that is what keeps order.
 */
#include "compat.h"

#include "common/hashfn.h"

#include "scheduler/budget.h"
#include "scheduler/handshakes.h"
#include "scheduler/journal.h"
#include "scheduler/lane.h"

#define POSTPONEMENT MILLISECONDS(50)

/* A probe that only fails as the last one did is stored at most this often. */
#define SAME_ERROR_EVERY SECONDS(300)

/* Picks the queue to serve now, or sets the timer for when there may be one. */
bool
feed_is_ready(Feed *feed, Instant now, ReadyQueue *chosen)
{
	Instant soonest = NEVER;

	if (!feed_is_sending(feed))
		return false;
	for (int i = 0; i < NQUEUES; i++)
	{
		ReadyQueue queue = (feed->turn + i) % NQUEUES;

		if (feed->queue_lengths[queue] == 0)
			continue;

		Instant at = pace_next_start(&feed->pace, &feed->policy, queue, now);

		if (at <= now)
			at = handshakes_allow_at(feed, now);
		if (at <= now)
		{
			*chosen = queue;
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
first_lane(Feed *feed, ReadyQueue queue)
{
	const Pace *pace = &feed->pace;

	if (queue == QUEUE_FRESH && (pace_is_troubled(pace) || pace->counted >= pace->window))
	{
		feed->from_back = !feed->from_back;
		if (feed->from_back)
			return dlist_tail_element(Lane, node, &feed->queues[queue]);
	}
	return dlist_head_element(Lane, node, &feed->queues[queue]);
}

/* A probe or an event that has failed travels alone, so that the reply is about it alone. */
static int
batch_limit(const Feed *feed, const Lane *lane)
{
	if (lane->failure || pace_is_down(&feed->pace))
		return 1;
	return Min(lane->batch_limit, feed->policy.batch_size);
}

/*
 * After a probe a feed reads on, in case a healthy entity is further back.  Without room, that
 * parks what it holds, at some 500 bytes of WAL an event.  So in a crowd only some probes do it.
 */
static bool
may_read_after_probe(const Feed *feed, Instant now)
{
	return feed->weight < feed_share(feed) ||
		   murmurhash32((uint32) now) % Max(scheduler.nbusy / 8, 1) == 0;
}

/* Makes a request from the queue that feed_is_ready() chose. */
Request *
feed_take(Feed *feed, ReadyQueue queue, Instant now)
{
	Lane *lane = first_lane(feed, queue);
	int limit = Min(batch_limit(feed, lane), feed->weight);
	Request *request = MemoryContextAlloc(scheduler.context,
										  offsetof(Request, items) + limit * sizeof(RequestItem));

	request->feed = feed;
	request->queue = queue;
	request->launched = request->counted = false;
	request->is_news = request->has_disabled = request->has_died = false;
	request->nitems = 0;
	feed->turn = queue + 1;
	feed->probed |=
		queue == QUEUE_FRESH && pace_is_down(&feed->pace) && may_read_after_probe(feed, now);
	do
	{
		Assert(lane->state == LANE_READY && lane->head && lane->nsending == 0);
		limit = Min(limit, batch_limit(feed, lane));
		lane_set_state(feed, lane, LANE_SENDING);
		for (LaneItem *item = lane->head; item && request->nitems < limit; item = item->next)
		{
			request->items[request->nitems++] = (RequestItem){lane, item};
			lane->nsending++;
		}
		lane = feed->queue_lengths[queue] ? dlist_head_element(Lane, node, &feed->queues[queue]) :
											NULL;
	} while (lane && request->nitems < Min(limit, batch_limit(feed, lane)));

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
	const RequestItem *last = &request->items[request->nitems - 1];
	int count = 0;
	dlist_iter iterator;

	dlist_foreach(iterator, unconstify(dlist_head *, &feed->queues[request->queue]))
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

/*
 * Says that the request goes out with its first nitems events, less those that
 * the caller has marked as dropped.  If that leaves none, the request is over,
 * and the result is false.
 */
bool
request_launch(Request *request, int nitems, size_t bytes, Instant now)
{
	Feed *feed = request->feed;

	Assert(!request->launched && nitems > 0 && nitems <= request->nitems);
	while (request->nitems > nitems)
	{
		Lane *lane = request->items[--request->nitems].lane;

		if (--lane->nsending == 0)
			lane_requeue(feed, lane, now);
	}

	request->nsent = 0;
	for (int i = 0; i < nitems; i++)
		request->nsent += request->items[i].sent = !request->items[i].item->dropped;
	if (request->nsent == 0)
	{
		request_end(request, &(Reply){.outcome = OUTCOME_ACKNOWLEDGED}, now);
		return false;
	}
	request->launched = request->counted = true;
	request->started_at = now;
	request->round = feed->pace.round;
	request->is_probe = pace_is_down(&feed->pace);
	budget_take(request, bytes, now);
	handshakes_note_launch(feed, now);
	dlist_push_tail(&feed->requests, &request->node);
	pace_started(&feed->pace, &feed->policy, request->queue, now);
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

/* A failure from this time on disables the subscriber. */
static Instant
disable_at(const Feed *feed)
{
	if (feed->policy.disable_after == 0 || feed->failing_since == 0)
		return NEVER;
	return Max(feed->failing_since, feed->resumed_at) + feed->policy.disable_after;
}

/*
 * The head of the lane has failed by itself.  Being unavailable counts against it
 * only if the receiver has been answering others since it last failed.
 * Returns whether it has become a dead letter.
 */
static bool
fail(Feed *feed, Lane *lane, const Reply *reply, int64 latency, Instant now)
{
	const Pace *pace = &feed->pace;
	Failure failure = lane->failure ? *lane->failure : (Failure){0};
	bool suspect = reply->outcome == OUTCOME_UNAVAILABLE && !pace_may_be_down(pace);
	bool at_fault = reply->outcome == OUTCOME_REFUSED ||
					(suspect && failure.attempts > 0 && pace->answers > lane->answers_at_failure);

	/* The first failure gets a strike on suspicion, which alone never makes a dead letter. */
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
		return true;
	}
	lane_set_failure(feed, lane, &failure);
	lane->answers_at_failure = pace->answers;
	lane->due_at = now + pace_retry_delay(&feed->policy, &failure, !at_fault, latency, now);

	/* However long the schedule is, the subscriber gets a last chance when its time is up. */
	if (disable_at(feed) > now)
		lane->due_at = Min(lane->due_at, disable_at(feed));
	lane_park(feed, lane, lane_keeps_failing(lane) ? lane->nitems : 1);
	journal_lane(feed, lane);
	return false;
}

/*
 * A probe that gets no connection says nothing about its event, which goes back into its queue as
 * it was.  Nothing then has to be stored, however long thousands of receivers stay unreachable.
 */
static bool
says_nothing_new(const Request *request, const Reply *reply)
{
	return reply->outcome == OUTCOME_UNREACHABLE && request->is_probe &&
		   pace_is_down(&request->feed->pace);
}

static void
settle_lane(Request *request, Lane *lane, const Reply *reply, Instant now)
{
	Feed *feed = request->feed;
	int nitems = lane->nsending;

	Assert(lane->state == LANE_SENDING && nitems > 0 && nitems <= lane->nitems);
	lane->nsending = 0;
	lane_set_state(feed, lane, LANE_IDLE);
	if (reply->outcome == OUTCOME_ACKNOWLEDGED)
		acknowledge(feed, lane, nitems);
	else
	{
		int before = lane->nitems;

		lane_finish_dropped(feed, lane, nitems);
		nitems -= before - lane->nitems;

		if (reply->outcome == OUTCOME_POSTPONED || reply->outcome == OUTCOME_LIMITED)
			lane->due_at = now + POSTPONEMENT;
		else if (reply->outcome != OUTCOME_GONE && nitems > 0 && !says_nothing_new(request, reply))
		{
			if (request->nsent == 1)
				request->has_died = fail(feed, lane, reply, now - request->started_at, now);
			else if (reply->outcome != OUTCOME_UNREACHABLE)
				lane->batch_limit = request->nsent / 2;
		}
	}
	lane_requeue(feed, lane, now);
}

static void
note_success(Request *request, Instant now)
{
	Feed *feed = request->feed;

	write_off_stragglers(feed, request, now);
	for (int i = 0; i < request->nitems; i++)
		if (request->items[i].sent)
			journal_acknowledged(feed, request->items[i].item->event.sequence);
	feed->last_success_at = now;
	feed->failing_since = feed->new_failures = 0;
	request->is_news = true;
}

/* Apart from their numbers, since libcurl says how long it tried. */
static bool
is_same_error(const char *a, const char *b)
{
	static const char digits[] = "0123456789";

	for (;; a++, b++)
	{
		a += strspn(a, digits);
		b += strspn(b, digits);
		if (*a != *b || *a == '\0')
			return *a == *b;
	}
}

static void
note_failure(Request *request, const Reply *reply, Instant now)
{
	Feed *feed = request->feed;

	feed->new_failures += request->queue == QUEUE_FRESH;
	if (feed->failing_since == 0)
		feed->failing_since = now;
	request->has_disabled =
		!feed->disabled && (reply->outcome == OUTCOME_GONE || now >= disable_at(feed));
	request->is_news = request->has_disabled || !says_nothing_new(request, reply) ||
					   now >= feed->error_noted_at + SAME_ERROR_EVERY || !feed->last_error ||
					   !is_same_error(feed->last_error, reply->error);

	/* The error that disabled it is the one to show. */
	if (!request->is_news || feed->disabled)
		return;
	if (feed->last_error)
		pfree(feed->last_error);
	feed->last_error = MemoryContextStrdup(scheduler.context, reply->error);
	feed->error_noted_at = now;
	feed->disabled = request->has_disabled;
	journal_progress(feed);
	feed->journal.failed = true;
}

/* A lane's failure outlasts its items in memory, but counts only requests for that event alone. */
static void
number_attempts(Request *request)
{
	for (RequestItem *each = request->items; each < request->items + request->nitems; each++)
	{
		LaneItem *item = each->item;

		if (each->lane->failure && item == each->lane->head)
			item->attempts = Max(item->attempts, each->lane->failure->attempts);
		each->attempt = Min(item->attempts, PG_INT32_MAX - 1) + 1;
		each->sequence = item->event.sequence;
		each->was_dropped = item->dropped;
		item->attempts = each->attempt;
	}
}

static void
note_reply(Request *request, const Reply *reply, Instant now)
{
	Feed *feed = request->feed;
	RequestTiming timing = {.queue = request->queue,
							.round = request->round,
							.latency = now - request->started_at,
							.awaited = scheduler.awaited_at >= request->started_at};

	stop_counting(feed, request);
	pace_ended(&feed->pace, request->queue);
	budget_return(request);
	if (reply->outcome == OUTCOME_POSTPONED)
		return;

	if (reply->outcome == OUTCOME_ACKNOWLEDGED)
		note_success(request, now);
	else
		note_failure(request, reply, now);
	number_attempts(request);
	pace_replied(&feed->pace, &feed->policy, reply, &timing, now);
}

/*
 * On a quiet subscriber, one event that always gets a 502 or no reply looks just like an outage,
 * and would never be given up.  A request with no event in it tells them apart.  A 503 is the
 * receiver's own word for an outage, and so is believed.
 */
bool
request_needs_check(const Request *request, const Reply *reply)
{
	const Feed *feed = request->feed;
	const Lane *lane = request->items[0].lane;

	if (reply->outcome != OUTCOME_UNAVAILABLE || reply->status == 503 ||
		feed->policy.max_attempts == 0)
		return false;
	return request->nitems == 1 && lane->failure &&
		   feed->pace.answers == lane->answers_at_failure && feed->pace.in_flight == 1 &&
		   feed->queue_lengths[QUEUE_FRESH] + feed->queue_lengths[QUEUE_RETRY] == 0 &&
		   pairingheap_is_empty(&feed->waiting) && feed->nevicted == 0;
}

/* The receiver may have closed an idle connection just as we used it.  That is excused once. */
static bool
is_excused(const Request *request, const Reply *reply)
{
	Lane *lane = request->items[0].lane;
	int64 sequence = request->items[0].item->event.sequence;

	if (!reply->cut_off || lane->cut_off_sequence == sequence)
		return false;
	lane->cut_off_sequence = sequence;
	return true;
}

/* Frees the request.  Only a postponed one may end without having been launched. */
void
request_end(Request *request, const Reply *reply, Instant now)
{
	static const Reply excused = {.outcome = OUTCOME_POSTPONED};

	if (is_excused(request, reply))
		reply = &excused;
	if (request->launched)
		note_reply(request, reply, now);
	for (int i = 0; i < request->nitems;)
	{
		Lane *lane = request->items[i].lane;

		i += lane->nsending;
		settle_lane(request, lane, reply, now);
	}

	if (reply->passed_check)
		pace_note_presence(&request->feed->pace, now);

	if (scheduler.on_attempt && request->launched && reply->outcome != OUTCOME_POSTPONED)
		scheduler.on_attempt(request, reply, now);

	/* One that was postponed before its launch is still in its feed's turn, which sets a timer. */
	if (request->launched || reply->outcome != OUTCOME_POSTPONED)
		feed_wake(request->feed, now);
	pfree(request);
}

/* Ends a request whose reply we will not wait for.  Its events stay pending. */
void
request_abandon(Request *request, Instant now)
{
	Feed *feed = request->feed;

	if (now - request->started_at >= SLOW_REPLY)
	{
		feed->pace.slow = true;
		journal_progress(feed);
	}
	request_end(request, &(Reply){.outcome = OUTCOME_POSTPONED}, now);
}
