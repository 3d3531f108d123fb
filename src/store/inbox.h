/*
 * inbox.h
 *		Which events each consumer has handled.
 */
#ifndef OUTBOX_INBOX_H
#define OUTBOX_INBOX_H

/* False if it knew already.  Waits for an open transaction that has the same id. */
extern bool inbox_remember(Datum consumer, Datum event_id);

#endif
