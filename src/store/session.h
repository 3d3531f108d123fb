/*
 * session.h
 *		The session of a relay, which runs only the store's SQL.
 */
#ifndef OUTBOX_SESSION_H
#define OUTBOX_SESSION_H

extern void session_prepare(void);

#endif
