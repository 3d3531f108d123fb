/*
 * durability.h
 *		For a call that answers "that is stored already".
 */
#ifndef OUTBOX_DURABILITY_H
#define OUTBOX_DURABILITY_H

/* Makes this transaction's commit wait until every commit that it has seen is durable too. */
extern void durability_await_at_commit(void);

#endif
