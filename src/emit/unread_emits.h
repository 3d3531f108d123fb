/*
 * unread_emits.h
 *		Refuses a query with an outbox_emit that PostgreSQL would never run.
 */
#ifndef OUTBOX_UNREAD_EMITS_H
#define OUTBOX_UNREAD_EMITS_H

extern void unread_emits_install(void);

#endif
