/*
 * turns.c
 *		The feeds' timers, and the queues in which they wait for a turn once those have fired.
 *
 * A healthy feed must never wait behind a crowd of bad ones, so there are four queues.
 * From first to last, they are for a receiver that
 *
 *	- answers quickly, and is doing so now;
 *	- answered quickly when it last had a request;
 *	- is slow, or has not been tried;
 *	- is failing, however quickly it does so.
 */
#include "compat.h"

#include "scheduler/turns.h"

/*
 * The relay is pressed for time while a quick feed has this many entities ready to send, and
 * its receiver can take a request in each PRESSING_GAP microseconds; and for a moment after.
 */
#define PRESSING_LANES 32
#define PRESSING_GAP 200
#define PRESSED_FOR MILLISECONDS(50)

/* Then failing feeds have turns in only one pass in this time, and rests are so much longer. */
#define FAILING_GAP MILLISECONDS(40)
#define LONGER_REST 8

/* The first and the third queue are in scheduler.due. */
static struct
{
	dlist_head after_idling;
	dlist_head failing;
	Instant pressed_until;
	Instant failing_served_at;
	bool serves_failing; /* in this pass, once no other feed is due */
	bool failing_go_first;
	bool from_back;
} turns;

static int
compare_wake(const pairingheap_node *a, const pairingheap_node *b, void *unused)
{
	return pg_cmp_s64(pairingheap_const_container(Feed, timer, b)->wake_at,
					  pairingheap_const_container(Feed, timer, a)->wake_at);
}

void
turns_init(void)
{
	memset(&turns, 0, sizeof(turns));
	scheduler.timers.ph_compare = compare_wake;
	dlist_init(&scheduler.due[true]);
	dlist_init(&turns.after_idling);
	dlist_init(&scheduler.due[false]);
	dlist_init(&turns.failing);
}

static Feed *
first_timer(void)
{
	if (pairingheap_is_empty(&scheduler.timers))
		return NULL;
	return pairingheap_container(Feed, timer, pairingheap_first(&scheduler.timers));
}

Instant
scheduler_next_wake(void)
{
	if (!dlist_is_empty(&scheduler.due[true]) || !dlist_is_empty(&turns.after_idling) ||
		!dlist_is_empty(&scheduler.due[false]))
		return 0;

	Instant at = first_timer() ? first_timer()->wake_at : NEVER;

	if (dlist_is_empty(&turns.failing))
		return at;
	return turns.serves_failing ? 0 : Min(at, turns.failing_served_at + FAILING_GAP);
}

void
turns_cancel(Feed *feed)
{
	if (feed->wake_at != NEVER)
		pairingheap_remove(&scheduler.timers, &feed->timer);
	if (feed->is_due)
		dlist_delete(&feed->due_node);
	feed->wake_at = NEVER;
	feed->is_due = false;
}

/* Asks for a turn no later than at. */
void
feed_wake(Feed *feed, Instant at)
{
	if (at >= feed->wake_at || feed->is_due)
		return;
	turns_cancel(feed);
	feed->wake_at = at;
	pairingheap_add(&scheduler.timers, &feed->timer);
}

static dlist_head *
choose_queue(const Feed *feed, Instant now)
{
	const Pace *pace = &feed->pace;

	if (pace_is_troubled(pace) || feed->error_noted_at > feed->last_success_at + SLOW_REPLY)
		return &turns.failing;
	if (pace_is_quick(pace, now))
		return &scheduler.due[true];
	if (pace->answers > 0 && pace_is_quick(pace, pace->answered_at) && !pace_is_slow(pace, now))
		return &turns.after_idling;
	return &scheduler.due[false];
}

bool
turns_is_pressing(const Feed *feed)
{
	int width = Min(feed->pace.window, feed->policy.max_in_flight);

	/* It may be waiting for its own filter to rest, and must not make that rest longer. */
	if (!pairingheap_is_empty(&feed->waiting))
		return false;
	return feed->queue_lengths[QUEUE_FRESH] >= PRESSING_LANES &&
		   width * PRESSING_GAP >= feed->pace.latency &&
		   (feed->policy.rate_limit == 0 ||
			feed->policy.rate_limit * PRESSING_GAP >= USECS_PER_SEC);
}

/* Call it once in each pass. */
void
scheduler_fire_timers(Instant now)
{
	Feed *feed;

	while ((feed = first_timer()) && feed->wake_at <= now)
	{
		dlist_head *queue = choose_queue(feed, now);

		turns_cancel(feed);
		feed->is_due = true;
		dlist_push_tail(queue, &feed->due_node);
		if (queue == &scheduler.due[true] && turns_is_pressing(feed))
			turns.pressed_until = now + PRESSED_FOR;
	}

	/* Failing feeds go first now and then, or the others could starve them. */
	turns.failing_go_first = now >= turns.failing_served_at + FAILING_GAP;
	if (turns.failing_go_first)
		turns.failing_served_at = now;
	turns.serves_failing = now >= turns.pressed_until;
}

static dlist_head *
next_queue(bool quick)
{
	bool has_failing = !dlist_is_empty(&turns.failing);

	if (quick)
		return &scheduler.due[true];
	if (has_failing && turns.failing_go_first)
		return &turns.failing;
	if (!dlist_is_empty(&turns.after_idling))
		return &turns.after_idling;
	return turns.serves_failing && dlist_is_empty(&scheduler.due[false]) ? &turns.failing :
																		   &scheduler.due[false];
}

/*
 * Takes a feed whose timer has fired.  The caller gives it a turn: feed_refill(), and then
 * feed_take() for as long as feed_is_ready(), which sets the timer again when it says no.
 * A turn that ends sooner must see to it that feed_wake() is called.
 */
Feed *
scheduler_due_feed(bool quick)
{
	dlist_head *queue = next_queue(quick);

	if (dlist_is_empty(queue))
		return NULL;

	/* Every other turn is the newest's, so that a stray event need not wait for a whole burst. */
	turns.from_back ^= !quick;

	Feed *feed = !quick && turns.from_back ? dlist_tail_element(Feed, due_node, queue) :
											 dlist_head_element(Feed, due_node, queue);

	turns_cancel(feed);
	return feed;
}

bool
turns_are_pressed(Instant now)
{
	return now < turns.pressed_until;
}

int64
turns_lengthen_rest(int64 usual, Instant now)
{
	return turns_are_pressed(now) ? LONGER_REST * usual : usual;
}
