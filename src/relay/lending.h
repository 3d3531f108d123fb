/*
 * lending.h
 *		Spreads a database's subscribers over more processes when one core is full.
 */
#ifndef OUTBOX_LENDING_H
#define OUTBOX_LENDING_H

#include "clock.h"
#include "shared.h"

/* may_lend is false while the relay is trying to stop; loans are then recalled. */
extern void lending_tend(Instant now, bool may_lend);
extern Instant lending_next_wake(void);
extern bool lending_is_active(void);
extern void lending_notice_save(void);

/* Recalls this subscriber, or with NULL all.  Returns whether any is still lent. */
extern bool lending_recall(const int64 *subscriber);

/* For an assistant: on each pass, and once it starts no more requests. */
extern void lending_take_news(Loan *loan);
extern void lending_give_back(Loan *loan);

#endif
