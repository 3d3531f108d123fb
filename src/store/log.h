/*
 * log.h
 *		Reads outbox.event, with no SQL in between.
 */
#ifndef OUTBOX_LOG_H
#define OUTBOX_LOG_H

#include "access/genam.h"
#include "executor/tuptable.h"
#include "utils/jsonb.h"
#include "utils/snapshot.h"
#include "utils/uuid.h"

#include "rangeset.h"
#include "scheduler/types.h"

/* One event.  What it points to lasts until the next is read. */
typedef struct LogRow
{
	EventRef ref;
	const pg_uuid_t *id;
	TimestampTz emitted_at;
	int32 origin;
	const char *topic;
	int topic_length;
	const char *entity; /* may be NULL */
	int entity_length;
	TransactionId open_xid; /* valid if another transaction has yet to commit it */
} LogRow;

typedef struct Log
{
	Relation table;
	Relation index;
	TupleTableSlot *slot;
	Snapshot snapshot;
	SnapshotData dirty;
	BlockNumber nblocks; /* invalid until needed */

	/* log_seek() and log_next() */
	IndexScanDesc scan;
	const RangeSet *numbers;
	int span;
	int64 position; /* all numbers below it have been seen */
	int64 scan_end;
	bool positioned;

	LogRow row;

	/* What log_commit_lsn() last looked up */
	TransactionId commit_xid;
	XLogRecPtr commit_lsn;
	TransactionId next_xid;
} Log;

typedef enum LogView
{
	LOG_COMMITTED, /* as of the active snapshot */
	LOG_WITH_OPEN, /* as of now, with the events of open transactions */
} LogView;

extern Log *log_open(LogView view);
extern void log_close(Log *log);
extern void log_seek(Log *log, const RangeSet *numbers);
extern const LogRow *log_next(Log *log);
extern const LogRow *log_fetch(Log *log, const EventRef *event);

/* About the row last read, which must not be open. */
extern Jsonb *log_payload(Log *log);
extern Jsonb *log_headers(Log *log);
extern Size log_payload_size(Log *log);
extern XLogRecPtr log_commit_lsn(Log *log);
extern bool log_is_own(Log *log);

extern uint64 lane_key(const char *entity, int length, int64 sequence);

static inline uint64
log_lane(const LogRow *row)
{
	return lane_key(row->entity, row->entity_length, row->ref.sequence);
}

#endif
