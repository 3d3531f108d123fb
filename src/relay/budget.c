/*
 * budget.c
 *		Both sockets and memory have a reserve for the first requests of a
 *		subscriber that is well, so that slow ones cannot take everything.
 */
#include "compat.h"

#include <sys/resource.h>

#include "storage/fd.h"

#include "relay/budget.h"
#include "relay/delivery.h"

#define MEGABYTE ((size_t) 1024 * 1024)

#define BATCH_BYTES MEGABYTE
#define RESERVED_BYTES MEGABYTE
#define SUBSCRIBER_BYTES (8 * MEGABYTE)
#define SHARED_BYTES (16 * MEGABYTE)
#define RELAY_BYTES (64 * MEGABYTE)

/* A body of this size never waits for memory: the sockets bound those. */
#define SMALL_BODY (MEGABYTE / 32)

#define MOST_REQUESTS 1024
#define FILES_FOR_POSTGRES 96
#define SPARE_FILES 32

/* A name look-up has a pair, and a connection may try two addresses. */
#define FILES_PER_REQUEST 3

#define LOOK_AGAIN MILLISECONDS(100)

static int most_in_flight;
static int in_flight;
static int nsending; /* subscribers with a request in flight */
static size_t bytes_in_flight;

/* The better a subscriber's standing, the deeper it may reach into the reserve. */
typedef enum Standing
{
	STANDING_ANSWERING,
	STANDING_UNTRIED,
	STANDING_SILENT,
	NSTANDINGS
} Standing;

/* Subscribers with nothing in flight that wait for a socket. */
static dlist_head queues[NSTANDINGS];

/* The usual soft limit of 1,024 is for programs that use select(). */
static int64
raise_file_limit(void)
{
	rlim_t wanted = MOST_REQUESTS * FILES_PER_REQUEST + FILES_FOR_POSTGRES + SPARE_FILES;
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
		elog(ERROR, "could not get the limit of open files: %m");

	struct rlimit raised = {Max(limit.rlim_cur, Min(limit.rlim_max, wanted)), limit.rlim_max};

	return (int64) Min(setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur,
					   wanted);
}

/* PostgreSQL's file cache assumes that nearly every descriptor is its own. */
int
budget_init(void)
{
	for (int i = 0; i < NSTANDINGS; i++)
		dlist_init(&queues[i]);
	max_safe_fds = Min(max_safe_fds, FILES_FOR_POSTGRES);

	int64 files = raise_file_limit() - max_safe_fds - SPARE_FILES;

	most_in_flight = (int) Max(Min(files / FILES_PER_REQUEST, MOST_REQUESTS), 1);
	return most_in_flight;
}

int
budget_in_flight(void)
{
	return in_flight;
}

static int
sockets_for(Standing standing)
{
	return Max(most_in_flight - most_in_flight * (int) standing / 8, 1);
}

static Standing
standing_of(const Subscriber *subscriber)
{
	const Pace *pace = &subscriber->feed->pace;

	if (pace->silences > 0)
		return STANDING_SILENT;
	return pace->answers > 0 ? STANDING_ANSWERING : STANDING_UNTRIED;
}

void
budget_stop_waiting(Subscriber *subscriber)
{
	if (subscriber->queued)
		dlist_delete(&subscriber->queue_node);
	subscriber->queued = false;
}

/* A request beyond the first gets no part of the reserve, and only a fair share of the rest. */
static bool
has_another_socket(const Subscriber *subscriber, Instant now)
{
	int shared = sockets_for(STANDING_SILENT);

	/* Once large bodies are stuck, it is worth looking for small ones. */
	if (subscriber->bytes >= SUBSCRIBER_BYTES && !delivery_is_slow(subscriber, now))
		return false;
	return in_flight < shared && subscriber->sockets < shared / nsending &&
		   dlist_is_empty(&queues[STANDING_ANSWERING]) && dlist_is_empty(&queues[STANDING_UNTRIED]);
}

bool
budget_has_socket(Subscriber *subscriber, Instant now)
{
	Standing standing = standing_of(subscriber);

	budget_stop_waiting(subscriber);
	if (subscriber->sockets > 0 ? has_another_socket(subscriber, now) :
								  in_flight < sockets_for(standing))
		return true;

	/* Its own reply will wake it, but that request may hang. */
	if (subscriber->sockets > 0)
		feed_wake(subscriber->feed, now + LOOK_AGAIN);
	else
	{
		dlist_push_tail(&queues[standing], &subscriber->queue_node);
		subscriber->queued = true;
	}
	return false;
}

size_t
budget_room(const Subscriber *subscriber, const Message *message)
{
	bool has_reserve =
		subscriber->bytes < RESERVED_BYTES && !pace_is_silent(&subscriber->feed->pace);
	bool has_plenty = subscriber->bytes < SUBSCRIBER_BYTES &&
					  bytes_in_flight < (has_reserve ? RELAY_BYTES : SHARED_BYTES);

	if (message->nevents == 0)
		return has_plenty ? SIZE_MAX : SMALL_BODY;

	size_t most = has_plenty ? BATCH_BYTES : SMALL_BODY;

	return most - Min((size_t) message->body.len, most);
}

void
budget_take(Subscriber *subscriber, const Message *message)
{
	nsending += subscriber->sockets++ == 0;
	in_flight++;
	subscriber->bytes += message->body.len;
	bytes_in_flight += message->body.len;
}

static void
wake_queue(dlist_head *queue, int free_sockets)
{
	dlist_iter iterator;

	dlist_foreach(iterator, queue)
	{
		if (free_sockets-- <= 0)
			break;
		feed_wake(dlist_container(Subscriber, queue_node, iterator.cur)->feed, 0);
	}
}

void
budget_return(Subscriber *subscriber, const Message *message)
{
	nsending -= --subscriber->sockets == 0;
	in_flight--;
	subscriber->bytes -= message->body.len;
	bytes_in_flight -= message->body.len;
}

void
budget_wake_waiting(void)
{
	for (Standing standing = 0; standing < NSTANDINGS; standing++)
		wake_queue(&queues[standing], sockets_for(standing) - in_flight);
}
