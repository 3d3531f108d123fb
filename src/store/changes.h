/*
 * changes.h
 *		The queue of what users have asked of the relay: outbox.change.
 */
#ifndef OUTBOX_CHANGES_H
#define OUTBOX_CHANGES_H

#include "nodes/pg_list.h"

#include "base/rangeset.h"

typedef enum ChangeKind
{
	/* For one subscriber */
	CHANGE_JOIN,   /* it is new, or newly live, and has yet to go through these numbers */
	CHANGE_RELOAD, /* its row was updated or deleted */
	CHANGE_MATCH,  /* it has new topics or a new filter */
	CHANGE_RETRY,
	CHANGE_RESUME,
	CHANGE_ADD,
	CHANGE_SKIP,

	/* For all */
	CHANGE_ERASE,
	CHANGE_SWEEP, /* these numbers may have events that can now expire */
} ChangeKind;

typedef struct Change
{
	int64 id;
	int64 subscriber;
	ChangeKind kind;
	TransactionId open_xid; /* valid if the active snapshot does not show it as committed */
} Change;

static inline bool
change_is_for_all(const Change *change)
{
	return change->kind >= CHANGE_ERASE;
}

/* The Changes with these ids, in order, those of open transactions too. */
extern List *changes_look(const RangeSet *ids);
extern RangeSet changes_numbers(int64 id);
extern void changes_delete(const int64 *ids, int count);

/* The events that changes will need, even if their transactions are still open. */
extern RangeSet changes_claimed_numbers(void);

/*
 * A counter that moves as soon as a transaction has added a change, well before it commits.
 * It also moves if outbox.subscriber is truncated, which changes_table_was_replaced() then tells
 * once.
 */
extern uint32 changes_counter(void);
extern bool changes_table_was_replaced(void);

#endif
