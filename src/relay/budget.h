/*
 * budget.h
 *		Shares out the sockets and the memory that requests in flight take.
 */
#ifndef OUTBOX_BUDGET_H
#define OUTBOX_BUDGET_H

#include "http/message.h"
#include "relay/roster.h"

/* Returns the most requests that can be in flight. */
extern int budget_init(void);

/* If not, the feed is woken later, by a timer or by budget_wake_waiting(). */
extern bool budget_has_socket(Subscriber *subscriber, Instant now);
extern void budget_stop_waiting(Subscriber *subscriber);
extern void budget_wake_waiting(void);

/* The largest payload that may be added to the message now. */
extern size_t budget_room(const Subscriber *subscriber, const Message *message);

extern void budget_take(Subscriber *subscriber, const Message *message);
extern void budget_return(Subscriber *subscriber, const Message *message);
extern int budget_in_flight(void);

#endif
