/*
 * reader.h
 *		Reads the log once for all subscribers, and passes each event on
 *		when it is committed, durable, and first in its entity.
 */
#ifndef OUTBOX_READER_H
#define OUTBOX_READER_H

#include "scheduler/types.h"

typedef struct Sighting
{
	Entry entry;
	TransactionId open_xid;
	int32 origin;
	int topic_length;
	const char *topic;
} Sighting;

typedef int (*RouteFunction)(const Sighting *sighting, Instant now);

/* In a transaction. */
extern void reader_load(int32 origin);
extern void reader_save(void);

extern void reader_saved(void);
extern bool reader_has_unsaved(void);
extern bool reader_has_released(void);
extern int64 reader_saved_position(void);

/*
 * Between the two, the caller learns of any new subscriber.  route returns how
 * much work it did.  awaited is false while no subscriber is being sent to.
 */
extern void reader_scan(Instant now);
extern void reader_route(RouteFunction route, bool awaited, Instant now);

extern Instant reader_next_wake(Instant now);
extern bool reader_is_holding(void);
extern bool reader_awaits_standby(Instant now);
extern bool reader_awaits_emit(Instant now);

#endif
