/*
 * roster.h
 *		The subscribers that this relay serves.
 */
#ifndef OUTBOX_ROSTER_H
#define OUTBOX_ROSTER_H

#include "relay/subscriber.h"

extern void roster_init(MemoryContext context);

/*
 * Adds, updates and removes the subscribers with these ids or, with NULL, all.  It has a
 * transaction to itself, and changes nothing if it raises an error.  Returns the ids, among
 * those, of subscribers that exist but belong to another installation, as a list of int64 *.
 */
extern List *roster_load(const int64 *ids, int nids);
extern Subscriber *roster_find(int64 id);
extern bool roster_is_sending(void);

/* A subscriber sends nothing while the changes that are counted for it come to more than 0. */
extern void roster_count_changes(int64 id, int count);

#endif
