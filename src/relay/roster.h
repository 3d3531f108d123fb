/*
 * roster.h
 *		The subscribers that this relay has in memory: all that have no tenant, and those with
 *		one that residents.c has loaded.
 */
#ifndef OUTBOX_ROSTER_H
#define OUTBOX_ROSTER_H

#include "relay/subscriber.h"
#include "store/subscriptions.h"

extern void roster_init(MemoryContext context);

/*
 * Adds, updates and removes the subscribers with these ids.  It has a transaction to itself, and
 * changes nothing if it raises an error.  Returns the ids, among those, of subscribers that exist
 * but belong to another installation, as a list of int64 *.
 */
extern List *roster_load(const int64 *ids, int nids);

/* Loads only the topics and filters, of subscribers that are in memory. */
extern void roster_load_wishes(const int64 *ids, int nids);

/* Adds those that are not in memory, and leaves the others as they are.  It reuses the array. */
extern void roster_load_missing(SubscriberIds wanted);

/* Reloads all that are in memory, and adds those that must always be. */
extern void roster_reload(void);

/* What the store does not have of it is lost. */
extern void roster_remove(Subscriber *subscriber);

extern Subscriber *roster_find(int64 id);
extern bool roster_is_sending(void);
extern bool roster_takes_notices(void);

/* Does any subscriber have a tenant, whether or not it is in memory? */
extern bool roster_has_tenants(void);

/* Of those in memory that have a tenant: how many there are, and each in turn, round and round. */
extern int roster_count_with_tenants(void);
extern Subscriber *roster_next_with_tenant(void);

/* A subscriber sends nothing while the changes that are counted for it come to more than 0. */
extern void roster_count_changes(int64 id, int count);
extern bool roster_has_changes(int64 id);

#endif
