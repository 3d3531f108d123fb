/*
 * changes.h
 *		The queue of what users have asked of the relay: outbox.change.
 */
#ifndef OUTBOX_CHANGES_H
#define OUTBOX_CHANGES_H

#include "nodes/pg_list.h"

#include "clock.h"
#include "rangeset.h"
#include "store/catalog.h"

typedef enum ChangeKind
{
	CHANGE_RELOAD, /* the subscriber's row was inserted, updated or deleted */
	CHANGE_RESUME,
	CHANGE_RETRY,
	CHANGE_JOIN, /* owe whatever matches among the numbers */
	CHANGE_ADD,	 /* owe exactly these events */
	CHANGE_DROP,
} ChangeKind;

typedef struct Change
{
	int64 id;
	bool for_all;
	int64 subscriber;
	ChangeKind kind;
	RangeSet numbers;
} Change;

extern ChangeKind change_kind(const char *name);

/* The transactions that have added changes and are still open, as a list of int. */
extern List *changes_open_xids(const Catalog *catalog);

/* The first committed Changes, in order, but for those with the given ids. */
#define CHANGES_AT_ONCE 128
extern List *changes_load(int32 origin, const RangeSet *except);

/* These apply one change to the tables.  The journals must be empty. */
extern void changes_store_owed(int32 origin, const Change *change, int64 chunk);
extern void changes_store_drop(int32 origin, const Change *change, Instant now);
extern void changes_store_retry(const Change *change, Instant now);
extern void changes_store_removal(int64 subscriber);
extern void changes_delete(int32 origin, const List *changes);

#endif
