/*
 * delivery.c
 *		Loads, renders and starts each request, and hands its reply back.
 */
#include "compat.h"

#include "utils/memutils.h"

#include "clock.h"
#include "http/http.h"
#include "relay/budget.h"
#include "relay/delivery.h"
#include "relay/gauge.h"
#include "relay/loader.h"
#include "store/endpoints.h"
#include "store/transaction.h"

#define TURNS_AT_ONCE 256
#define REQUESTS_PER_TURN 64
#define ENDPOINT_LIFE SECONDS(10)

/* So many events behind so few requests are deep lanes, whose rate is their round trip. */
#define DEEP_BACKLOG 64
#define FEW_REQUESTS 3

typedef struct Delivery
{
	Subscriber *subscriber;
	Request *request;
	Message message;
	int nloaded; /* of the request's cargo, whether added or dropped */
	Transfer *transfer;
	dlist_node node;
} Delivery;

static MemoryContext context;
static Http *http;

void
delivery_init(void)
{
	context = AllocSetContextCreate(TopMemoryContext, "outbox deliveries", ALLOCSET_DEFAULT_SIZES);

	MemoryContext caller = MemoryContextSwitchTo(context);

	http = http_create(budget_init(), "OutboxRelay", gauge_note_sleep);
	MemoryContextSwitchTo(caller);
}

void
delivery_forget_endpoint(Subscriber *subscriber)
{
	if (subscriber->endpoint)
		MemoryContextDelete(subscriber->endpoint->context);
	subscriber->endpoint = NULL;
}

static void
land(Delivery *delivery)
{
	dlist_delete(&delivery->node);
	budget_return(delivery->subscriber, &delivery->message);
}

static void
free_delivery(Delivery *delivery)
{
	message_free(&delivery->message);
	pfree(delivery);
}

void
delivery_cancel_all(Subscriber *subscriber)
{
	while (!dlist_is_empty(&subscriber->deliveries))
	{
		Delivery *delivery = dlist_head_element(Delivery, node, &subscriber->deliveries);

		http_cancel(delivery->transfer);
		land(delivery);
		pfree(delivery->request);
		free_delivery(delivery);
	}
	budget_stop_waiting(subscriber);
	budget_wake_waiting();
	delivery_forget_endpoint(subscriber);
}

static void
log_health(Subscriber *subscriber, const Reply *reply, bool was_disabled)
{
	const Feed *feed = subscriber->feed;
	const char *name = subscriber->subscription.name;

	if (feed->disabled && !was_disabled)
		ereport(LOG, errmsg("outbox subscriber \"%s\" is disabled: it answered 410", name),
				errhint("Its backlog is kept. Call outbox_resume() to send to it again."));
	else if (pace_is_troubled(&feed->pace) && !subscriber->trouble_logged && reply->error)
	{
		ereport(LOG, errmsg("outbox subscriber \"%s\" is down: %s", name, reply->error),
				errdetail("Its events are kept, and it is being tried at a slow rate."));
		subscriber->trouble_logged = true;
	}
	else if (subscriber->trouble_logged && reply->outcome == OUTCOME_ACKNOWLEDGED &&
			 pace_is_well(&feed->pace))
	{
		ereport(LOG, errmsg("outbox subscriber \"%s\" has recovered", name));
		subscriber->trouble_logged = false;
	}
}

static void
end_delivery(Delivery *delivery, const Reply *reply)
{
	Subscriber *subscriber = delivery->subscriber;
	bool was_disabled = subscriber->feed->disabled;

	request_end(delivery->request, reply, clock_now());
	log_health(subscriber, reply, was_disabled);
	free_delivery(delivery);
}

static void
on_reply(void *delivery, const Reply *reply)
{
	land(delivery);
	end_delivery(delivery, reply);
}

static void
load_endpoint(Subscriber *subscriber)
{
	transaction_need();
	subscriber->endpoint = endpoint_load(subscriber->subscription.id);
	if (subscriber->endpoint)
		MemoryContextSetParent(subscriber->endpoint->context, context);
}

/* Adds as many of the request's events as fit.  What was added before an error stays. */
static void
compose(void *argument)
{
	Delivery *delivery = argument;
	Subscriber *subscriber = delivery->subscriber;
	Request *request = delivery->request;

	if (!subscriber->endpoint)
		load_endpoint(subscriber);
	if (!subscriber->endpoint)
		return;
	subscriber->endpoint_used = true;

	for (; delivery->nloaded < request->ncargo; delivery->nloaded++)
	{
		LaneItem *item = request->cargo[delivery->nloaded].item;
		size_t room = budget_room(subscriber, &delivery->message);
		const Content *content = NULL;
		Loaded loaded =
			item->dropped ? LOADED_UNWANTED : loader_load(subscriber, &item->event, room, &content);

		/* The endpoint may be newer than the batch_size that the request was made by. */
		if (loaded == LOADED_NOT_NOW ||
			(loaded == LOADED && delivery->message.nevents > 0 &&
			 (!subscriber->endpoint->batched || (size_t) content_size(content) > room)))
			break;
		if (loaded == LOADED)
			message_add(&delivery->message, subscriber->endpoint, content);
		else
			item->dropped = true;
	}
}

static void
read_ahead(void *request)
{
	loader_read_ahead(request);
}

/* The first event could not be rendered.  That fails its delivery, and nothing else. */
static void
fail_unsent(Delivery *delivery, const ErrorData *error, Instant now)
{
	Reply reply = {.outcome = OUTCOME_POSTPONED};

	if (error && !error_is_passing(error))
	{
		/* Like an outage, a broken filter or endpoint holds events without using up attempts. */
		reply = (Reply){.outcome = OUTCOME_UNREACHABLE, .error = error->message};
		if (!request_launch(delivery->request, 1, now))
		{
			free_delivery(delivery);
			return;
		}
	}
	end_delivery(delivery, &reply);
}

static void
start(Subscriber *subscriber, Request *request)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	Delivery *delivery = palloc(sizeof(Delivery));

	*delivery = (Delivery){.subscriber = subscriber, .request = request};
	message_begin(&delivery->message);
	MemoryContextSwitchTo(caller);

	bool missed = request->ncargo == 1 && !loader_has(request->cargo[0].item->event.sequence);
	const ErrorData *error = transaction_attempt(compose, delivery);

	if (missed && !error && !subscriber->subscription.filter)
		transaction_attempt(read_ahead, request);
	loader_release();

	if (delivery->nloaded == 0)
		fail_unsent(delivery, error, clock_now());
	else if (!request_launch(request, delivery->nloaded, clock_now()))
		free_delivery(delivery);
	else
	{
		message_sign(&delivery->message, subscriber->endpoint);
		delivery->transfer =
			http_start(http, subscriber->endpoint, &delivery->message, on_reply, delivery);
		dlist_push_tail(&subscriber->deliveries, &delivery->node);
		budget_take(subscriber, &delivery->message);
		subscriber->requests++;
	}
}

typedef struct Turn
{
	Feed *feed;
	Instant now;
} Turn;

static void
refill(void *argument)
{
	const Turn *turn = argument;

	feed_refill(turn->feed, turn->now);
}

static int
take_turn(Feed *feed, Instant now)
{
	Subscriber *subscriber = feed->owner;
	Request *request;
	int count = 0;

	budget_stop_waiting(subscriber);
	if (!transaction_try(refill, &(Turn){feed, now}, "read a backlog"))
		feed_wake(feed, now + RETRY_AFTER_ERROR);
	while (feed_is_sending(feed) && budget_has_socket(subscriber, now) &&
		   (request = feed_take(feed, now)))
	{
		start(subscriber, request);
		if (++count == REQUESTS_PER_TURN)
		{
			feed_wake(feed, now);
			break;
		}
	}
	return count;
}

static void
forget_idle_endpoints(void)
{
	List *subscribers = roster_list();
	ListCell *cell;

	foreach(cell, subscribers)
	{
		Subscriber *subscriber = lfirst(cell);

		if (!subscriber->endpoint_used)
			delivery_forget_endpoint(subscriber);
		subscriber->endpoint_used = false;
	}
}

/* One request that hangs does not make a subscriber slow, if others have been answered. */
static bool
is_quick(const Subscriber *subscriber, Instant now)
{
	const Pace *pace = &subscriber->feed->pace;

	if (pace->silences > 0)
		return false;
	return pace->latency > 0 ? pace->latency < SLOW_REQUEST : !delivery_is_slow(subscriber, now);
}

int
delivery_take_turns(Instant now, bool only_quick)
{
	static Instant tidy_at;
	Feed *feeds[TURNS_AT_ONCE];
	int nfeeds = 0;
	int started = 0;

	/* Collect them first: a turn may make its feed due again at once. */
	while (nfeeds < TURNS_AT_ONCE && (feeds[nfeeds] = scheduler_due_feed(now)))
		nfeeds++;
	for (int i = 0; i < nfeeds; i++)
	{
		if (only_quick && !is_quick(feeds[i]->owner, now))
			feed_wake(feeds[i], now + SLOW_REQUEST);
		else
			started += take_turn(feeds[i], now);
	}
	transaction_end();

	if (started > 0 && now >= tidy_at)
	{
		forget_idle_endpoints();
		tidy_at = now + ENDPOINT_LIFE;
	}
	return started;
}

void
delivery_await(Instant until)
{
	int in_flight = budget_in_flight();

	http_run(http, until,
			 in_flight > 0 && in_flight <= FEW_REQUESTS && scheduler.weight > DEEP_BACKLOG);
	budget_wake_waiting();
}

/* When the subscriber's oldest request in flight started, or NEVER. */
Instant
delivery_oldest(const Subscriber *subscriber)
{
	if (subscriber->sockets == 0)
		return NEVER;
	return dlist_container(Delivery, node, subscriber->deliveries.head.next)->request->started_at;
}
