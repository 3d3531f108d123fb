/*
 * budget.c
 *		Both sockets and memory have a reserve for the first request of a
 *		subscriber that is well, so that slow ones cannot take everything.
 */
#include "compat.h"

#include <sys/resource.h>

#include "storage/fd.h"

#include "relay/budget.h"

#define MEGABYTE ((size_t) 1024 * 1024)

#define BATCH_BYTES MEGABYTE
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

static int most_in_flight;
static int in_flight;
static int nsending; /* subscribers with a request in flight */
static size_t bytes_in_flight;

/* Subscribers with nothing in flight that wait for a socket, those that are well first. */
static dlist_head queues[2] = {DLIST_STATIC_INIT(queues[0]), DLIST_STATIC_INIT(queues[1])};

/* PostgreSQL's file cache assumes that nearly every descriptor is its own. */
int
budget_init(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
		elog(ERROR, "could not get the limit of open files: %m");
	max_safe_fds = Min(max_safe_fds, FILES_FOR_POSTGRES);

	int64 files = (int64) Min(limit.rlim_cur, PG_INT32_MAX) - max_safe_fds - SPARE_FILES;

	most_in_flight = (int) Max(Min(files / FILES_PER_REQUEST, MOST_REQUESTS), 1);
	return most_in_flight;
}

int
budget_in_flight(void)
{
	return in_flight;
}

static int
shared_sockets(void)
{
	return Max(most_in_flight * 3 / 4, 1);
}

static bool
is_suspect(const Subscriber *subscriber)
{
	return subscriber->feed->pace.silences > 0;
}

void
budget_stop_waiting(Subscriber *subscriber)
{
	if (subscriber->queued)
		dlist_delete(&subscriber->queue_node);
	subscriber->queued = false;
}

bool
budget_has_socket(Subscriber *subscriber)
{
	bool suspect = is_suspect(subscriber);

	budget_stop_waiting(subscriber);
	if (subscriber->sockets > 0)
		return in_flight < shared_sockets() && subscriber->sockets < shared_sockets() / nsending &&
			   subscriber->bytes < SUBSCRIBER_BYTES && dlist_is_empty(&queues[0]);
	if (in_flight < (suspect ? shared_sockets() : most_in_flight))
		return true;
	dlist_push_tail(&queues[suspect], &subscriber->queue_node);
	subscriber->queued = true;
	return false;
}

size_t
budget_room(const Subscriber *subscriber, const Message *message)
{
	bool has_reserve = subscriber->sockets == 0 && !is_suspect(subscriber);
	bool has_plenty = bytes_in_flight < (has_reserve ? RELAY_BYTES : SHARED_BYTES);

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
	wake_queue(&queues[0], most_in_flight - in_flight);
	wake_queue(&queues[1], shared_sockets() - in_flight);
}
