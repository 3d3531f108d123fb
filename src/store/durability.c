/*
 * durability.c
 *		Makes a transaction that has written nothing commit like one that has.
 *
 * A commit is visible before it is durable if it was asynchronous, or if its wait
 * for a synchronous standby was cut off.  The client then retries, and we find its
 * first row.  But PostgreSQL confirms a transaction that wrote no WAL at once, so a
 * failover could still lose the row that the client was told is stored.
 */
#include "compat.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_control.h"

#include "store/durability.h"

void
durability_await_at_commit(void)
{
	static char nothing;

	GetTopTransactionId();
	if (!XLogRecPtrIsInvalid(XactLastRecEnd))
		return;
	XLogBeginInsert();
	XLogRegisterData(&nothing, sizeof(nothing));
	XLogInsert(RM_XLOG_ID, XLOG_NOOP);
}
