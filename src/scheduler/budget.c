/*
 * budget.c
 *		Keeps slow and hanging receivers from taking all the sockets and memory.
 *
 * One rule does most of it: a feed may take more only while it holds less than is still
 * free.  A lone feed then gets half, each of n greedy ones gets one part in n + 1, and one
 * part is always left for a newcomer.  No share is set aside for a feed that does not use it.
 *
 * With more feeds than sockets, first requests alone could take them all.  So each
 * standing has a limit of its own, which leaves a reserve for the better ones, and a queue.
 *
 * The relay's time is shared too.  Each request costs some, and rows in the next save, so the
 * feeds of the two worst standings also have a joint rate.
 */
#include "compat.h"

#include "scheduler/budget.h"
#include "scheduler/journal.h"

#define MEGABYTE ((size_t) 1024 * 1024)
#define BATCH_BYTES MEGABYTE

/* A body of this size never waits for memory, since the sockets bound how many there are. */
#define SMALL_BODY (MEGABYTE / 32)

/* A feed that has a request in flight is woken by its reply, but that request may hang. */
#define LOOK_AGAIN MILLISECONDS(250)

/*
 * After a first few, the failing feeds start one request between them this often.  So do the slow
 * feeds, while a quick one has been sending within QUICK_FOR.
 */
#define JOINT_GAP MILLISECONDS(2)
#define JOINT_BURST (32 * JOINT_GAP)
#define QUICK_FOR MILLISECONDS(250)

#define FAILURES_IN_A_ROW 8

#define REPORT_AFTER SECONDS(1)
#define REGROW_AFTER SECONDS(60)

/*
 * How many sixteenths of the sockets may be in use when a feed starts its first request in flight,
 * and when it starts a further one.
 */
static const struct
{
	int first;
	int further;
	int cost; /* each socket that it holds counts as so many */
} limits[NSTANDINGS] = {
	[STANDING_QUICK] = {16, 15, 1},	 [STANDING_ANSWERING] = {14, 13, 1},
	[STANDING_UNTRIED] = {12, 8, 1}, [STANDING_SLOW] = {10, 8, 1},
	[STANDING_DOWN] = {10, 8, 8},
};

static struct
{
	int sockets;
	int in_flight;
	int in_flight_by[NSTANDINGS];
	dlist_head requests; /* those in flight, oldest first */
	dlist_head socket_queues[NSTANDINGS];
	int granted;
	Instant next_start[NSTANDINGS]; /* by the joint rate */
	Instant quick_until;

	size_t usual_bytes;
	size_t most_bytes; /* less than usual after memory has run out */
	Instant regrow_at;
	size_t bytes;
	dlist_head memory_queue;
	bool memory_returned;

	/* One body at a time may be beyond the limit, or else a very large one would never go. */
	bool is_overdrawn;

	int waiting;
	Instant report_at;
} budget;

void
budget_init(int sockets, size_t bytes)
{
	memset(&budget, 0, sizeof(budget));
	budget.sockets = sockets;
	budget.usual_bytes = budget.most_bytes = bytes;
	dlist_init(&budget.requests);
	dlist_init(&budget.memory_queue);
	for (int i = 0; i < NSTANDINGS; i++)
		dlist_init(&budget.socket_queues[i]);
}

int
budget_in_flight(void)
{
	return budget.in_flight;
}

const Request *
budget_oldest_request(void)
{
	return budget.in_flight > 0 ? dlist_head_element(Request, budget_node, &budget.requests) : NULL;
}

/* Its receiver is down, or refuses every event. */
static bool
is_failing(const Feed *feed)
{
	return pace_may_be_down(&feed->pace) || feed->new_failures >= FAILURES_IN_A_ROW;
}

static Standing
standing_of(const Feed *feed, Instant now)
{
	const Pace *pace = &feed->pace;

	if (is_failing(feed))
		return STANDING_DOWN;
	if (pace_is_quick(pace, now))
		return STANDING_QUICK;
	if (pace_is_slow(pace, now))
		return STANDING_SLOW;
	return pace->answers > 0 ? STANDING_ANSWERING : STANDING_UNTRIED;
}

static int
free_sockets(int sixteenths)
{
	return Max(budget.sockets * sixteenths / 16, 1) - budget.in_flight;
}

/* Good receivers may all begin to hang at once, so each standing can always have a few sockets. */
static int
free_for_first(Standing standing)
{
	int own = Min(budget.sockets / 16 - budget.in_flight_by[standing], free_sockets(15));

	return Max(free_sockets(limits[standing].first), own);
}

static void
join_queue(Feed *feed, dlist_head *queue, Resource resource, Instant now)
{
	Usage *usage = &feed->usage;

	if (usage->awaited != RESOURCE_NONE)
		return;
	usage->awaited = resource;
	usage->awaited_since = now;
	dlist_push_tail(queue, &usage->node);
	budget.waiting++;
}

static void
report(Feed *feed, Resource resource)
{
	if (feed->usage.reported != resource)
		journal_progress(feed);
	feed->usage.reported = resource;
}

static void
leave_queue(Feed *feed)
{
	if (feed->usage.awaited == RESOURCE_NONE)
		return;
	budget.memory_returned |= feed->usage.awaited == RESOURCE_MEMORY;
	feed->usage.awaited = RESOURCE_NONE;
	dlist_delete(&feed->usage.node);
	budget.waiting--;
}

/* A feed keeps its place in a queue through turns in which it is refused again. */
void
budget_begin_turn(Feed *feed)
{
	feed->usage.refused = false;
}

void
budget_end_turn(Feed *feed)
{
	if (!feed->usage.refused)
	{
		leave_queue(feed);
		report(feed, RESOURCE_NONE);
	}
	budget.granted -= feed->usage.granted;
	feed->usage.granted = false;
}

static bool
rate_allows(Standing standing, Instant now)
{
	return budget.next_start[standing] <= now;
}

static void
count_start(Standing standing, Instant now)
{
	if (standing == STANDING_DOWN || (standing == STANDING_SLOW && now < budget.quick_until))
		budget.next_start[standing] =
			Max(budget.next_start[standing], now - JOINT_BURST) + JOINT_GAP;
}

bool
budget_has_socket(Feed *feed, Instant now)
{
	Standing standing = standing_of(feed, now);
	dlist_head *queue = &budget.socket_queues[standing];
	int held = feed->pace.in_flight;

	if (held > 0)
	{
		bool has_socket = held * limits[standing].cost < free_sockets(limits[standing].further);

		if (has_socket && rate_allows(standing, now))
			return true;
		feed_wake(feed, now + (has_socket && dlist_is_empty(queue) ? JOINT_BURST : LOOK_AGAIN));
		return false;
	}

	if (free_for_first(standing) > 0 &&
		(feed->usage.granted || (dlist_is_empty(queue) && rate_allows(standing, now))))
		return true;
	if (feed->usage.awaited != RESOURCE_SOCKET)
		leave_queue(feed);
	join_queue(feed, queue, RESOURCE_SOCKET, now);
	feed->usage.refused = true;
	return false;
}

/* The largest body that leaves as much memory free as the feed would then hold. */
static size_t
fair_room(const Feed *feed)
{
	size_t half_of_free = (budget.most_bytes - Min(budget.bytes, budget.most_bytes)) / 2;

	return Max(half_of_free - Min(feed->usage.bytes, half_of_free), SMALL_BODY);
}

static bool
may_overdraw(const Feed *feed)
{
	bool is_next =
		dlist_is_empty(&budget.memory_queue) || budget.memory_queue.head.next == &feed->usage.node;

	return is_next && !budget.is_overdrawn && feed->usage.bytes == 0 &&
		   (budget.most_bytes == budget.usual_bytes || budget.bytes == 0);
}

size_t
budget_room(const Feed *feed, size_t body_size)
{
	if (body_size == 0)
		return may_overdraw(feed) ? SIZE_MAX : fair_room(feed);

	size_t most = Min(fair_room(feed), BATCH_BYTES);

	return most - Min(body_size, most);
}

void
budget_await_memory(Feed *feed, size_t size, Instant now)
{
	if (feed->usage.bytes > 0)
	{
		feed_wake(feed, now + LOOK_AGAIN);
		return;
	}
	if (feed->usage.awaited != RESOURCE_MEMORY)
		leave_queue(feed);
	join_queue(feed, &budget.memory_queue, RESOURCE_MEMORY, now);
	feed->usage.awaited_bytes = size;
	feed->usage.refused = true;
}

void
budget_shrink(Instant now)
{
	budget.most_bytes = Min(budget.most_bytes / 2, budget.bytes);
	budget.regrow_at = now + REGROW_AFTER;
}

void
budget_take(Request *request, size_t bytes, Instant now)
{
	Feed *feed = request->feed;

	request->bytes = bytes > SMALL_BODY ? bytes : 0;
	request->is_overdraft = bytes > fair_room(feed) && may_overdraw(feed);
	budget.is_overdrawn |= request->is_overdraft;
	budget.bytes += request->is_overdraft ? 0 : request->bytes;
	feed->usage.bytes += request->bytes;

	dlist_push_tail(&budget.requests, &request->budget_node);
	budget.in_flight++;
	request->standing = standing_of(feed, now);
	budget.in_flight_by[request->standing]++;
	if (!feed->usage.granted || feed->pace.in_flight > 0)
		count_start(request->standing, now);
	if (request->standing == STANDING_QUICK)
		budget.quick_until = now + QUICK_FOR;
	Assert(budget.in_flight <= budget.sockets);

	/* A small body may have gone while a large one still waits, but then the feed queues again. */
	leave_queue(feed);
	report(feed, RESOURCE_NONE);
}

void
budget_return(Request *request)
{
	Assert(request->feed->usage.bytes >= request->bytes);
	budget.is_overdrawn &= !request->is_overdraft;
	budget.bytes -= request->is_overdraft ? 0 : request->bytes;
	budget.memory_returned |= request->bytes > 0;
	request->feed->usage.bytes -= request->bytes;
	dlist_delete(&request->budget_node);
	budget.in_flight--;
	budget.in_flight_by[request->standing]--;
}

static void
grant_sockets(Standing standing, Instant now)
{
	dlist_head *queue = &budget.socket_queues[standing];

	while (!dlist_is_empty(queue) && free_for_first(standing) > budget.granted &&
		   rate_allows(standing, now))
	{
		Feed *feed = dlist_head_element(Feed, usage.node, queue);

		count_start(standing, now);
		leave_queue(feed);
		feed->usage.granted = true;
		budget.granted++;
		feed_wake(feed, 0);
	}
}

/* Wakes as many, from the front, as would fit together. */
static void
offer_memory(void)
{
	size_t offered = 0;
	dlist_iter iterator;

	dlist_foreach(iterator, &budget.memory_queue)
	{
		Feed *feed = dlist_container(Feed, usage.node, iterator.cur);

		if (offered + feed->usage.awaited_bytes > budget_room(feed, 0))
			continue;
		offered += may_overdraw(feed) ? 0 : feed->usage.awaited_bytes / 2;
		feed_wake(feed, 0);
	}
	budget.memory_returned = false;
}

static void
report_long_waits(dlist_head *queue, Instant now)
{
	dlist_iter iterator;

	dlist_foreach(iterator, queue)
	{
		Feed *feed = dlist_container(Feed, usage.node, iterator.cur);

		if (feed->usage.awaited_since <= now - REPORT_AFTER)
			report(feed, feed->usage.awaited);
	}
}

void
budget_tend(Instant now)
{
	if (budget.most_bytes < budget.usual_bytes && now >= budget.regrow_at)
	{
		budget.most_bytes = Min(2 * budget.most_bytes + MEGABYTE, budget.usual_bytes);
		budget.regrow_at = now + REGROW_AFTER;
		budget.memory_returned = true;
	}
	if (budget.waiting == 0)
		return;

	for (Standing standing = 0; standing < NSTANDINGS; standing++)
		grant_sockets(standing, now);
	if (budget.memory_returned)
		offer_memory();
	if (now < budget.report_at)
		return;

	/* The status of a receiver that is down already says why its events wait. */
	for (Standing standing = 0; standing < STANDING_DOWN; standing++)
		report_long_waits(&budget.socket_queues[standing], now);
	report_long_waits(&budget.memory_queue, now);
	budget.report_at = now + REPORT_AFTER;
}

Instant
budget_next_wake(void)
{
	Instant at = budget.memory_returned ? 0 : budget.report_at;

	if (budget.waiting == 0)
		return NEVER;
	for (Standing standing = 0; standing < NSTANDINGS; standing++)
		if (!dlist_is_empty(&budget.socket_queues[standing]) &&
			free_for_first(standing) > budget.granted)
			at = Min(at, budget.next_start[standing]);
	return at;
}
