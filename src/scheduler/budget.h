/*
 * budget.h
 *		Shares out the sockets and the memory that requests in flight take.
 *
 * A feed that is refused either is woken again by this file.
 */
#ifndef OUTBOX_BUDGET_H
#define OUTBOX_BUDGET_H

#include "scheduler/feed.h"

extern void budget_init(int sockets, size_t bytes);

/* For a feed's turn, in this order. */
extern void budget_begin_turn(Feed *feed);
extern bool budget_has_socket(Feed *feed, Instant now);
extern void budget_end_turn(Feed *feed);

/* The largest event that may be added now to a body of this size, which is 0 for the first. */
extern size_t budget_room(const Feed *feed, size_t body_size);
extern void budget_await_memory(Feed *feed, size_t size, Instant now);

/* Memory has run out, though the budget allowed more. */
extern void budget_shrink(Instant now);

/* Wakes the feeds that can now have what they wait for. */
extern void budget_tend(Instant now);
extern Instant budget_next_wake(void);

extern int budget_in_flight(void);

/* NULL if none is in flight. */
extern const Request *budget_oldest_request(void);

/* For the scheduler */
extern void budget_take(Request *request, size_t bytes, Instant now);
extern void budget_return(Request *request);

#endif
