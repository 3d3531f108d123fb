/*
 * handshakes.c
 *		A handshake costs as much as fifty requests.
 *
 * When the relay is busy with thousands of receivers, one connection to each is the
 * fastest.  More of them help only while it would otherwise wait.  So a feed pays for each
 * connection beyond its first from a common fund, which fills mostly while the relay sleeps.
 */
#include "compat.h"

#include "scheduler/handshakes.h"

/* The fund is in microseconds of sleep. */
#define PRICE MILLISECONDS(2)
#define FULL_FUND (128 * PRICE)

/* In a crowd, the price for a feed with too few events to repay a handshake rises so far. */
#define EVENTS_PER_CONNECTION 64
#define FEEDS_PER_PRICE 8
#define MOST_PRICES 120

/* One part in so many of all time counts as sleep, so that a feed can widen in a busy relay. */
#define WAKING_SHARE 16

/* A request that has had no reply for this long may be stuck, and must not hold the others back. */
#define STUCK_AFTER MILLISECONDS(500)

/* After this long with nothing in flight, its connections may be gone. */
#define IDLE_AFTER SECONDS(1)

void
handshakes_note_sleep(int64 duration)
{
	scheduler.handshake_debt = Max(scheduler.handshake_debt - duration, 0);
}

static bool
needs_another(const Feed *feed)
{
	return feed->uses_tls && feed->pace.in_flight > feed->further_connections;
}

static int64
price_for(const Feed *feed)
{
	if (feed->behind || feed->queue_lengths[QUEUE_FRESH] >= EVENTS_PER_CONNECTION)
		return PRICE;
	return PRICE * Min(1 + scheduler.nbusy / FEEDS_PER_PRICE, MOST_PRICES);
}

Instant
handshakes_allow_at(Feed *feed, Instant now)
{
	if (!needs_another(feed))
		return 0;

	int64 earned = (now - scheduler.handshakes_counted_at) / WAKING_SHARE;

	scheduler.handshakes_counted_at += earned * WAKING_SHARE;
	handshakes_note_sleep(earned);
	if (scheduler.handshake_debt <= FULL_FUND - price_for(feed))
		return 0;

	/* Its next reply has it ask again. */
	return feed->pace.last_activity + STUCK_AFTER;
}

void
handshakes_note_launch(Feed *feed, Instant now)
{
	if (feed->pace.in_flight == 0 && feed->pace.last_activity < now - IDLE_AFTER)
		feed->further_connections = 0;
	if (!needs_another(feed))
		return;
	scheduler.handshake_debt = Min(scheduler.handshake_debt + price_for(feed), FULL_FUND);
	feed->further_connections++;
}
