/*
 * unread.c
 *		Looks, from a backend, at the part of the log that the relay has yet to route.
 */
#include "compat.h"

#include "access/subtrans.h"

#include "store/catalog.h"
#include "store/log.h"
#include "store/origins.h"
#include "store/sql.h"
#include "store/unread.h"

static Statement find_unread = {"SELECT outbox.unread($1)", {INT4OID}};

RangeSet
unread_numbers(int32 origin)
{
	Rows rows = sql_run(&find_unread, Int32GetDatum(origin));

	return cell_set(row_at(&rows, 0));
}

RangeSet
unread_still_to_come(TimestampTz since)
{
	Log *log = log_open(LOG_COMMITTED);
	RangeSet unread = unread_numbers(catalog_get()->origin);
	RangeSet past = rangeset_empty();
	const LogRow *row;

	origins_load();
	log_seek(log, &unread);
	while ((row = log_next(log)))
		if (!origin_is_own(row->origin) || (row->emitted_at < since && !log_is_own(log)))
			rangeset_add(&past, row->ref.sequence);
	log_close(log);
	return rangeset_difference(&unread, &past);
}

TransactionId
unread_first_open(const text *entity, const RangeSet *among, int64 *sequence)
{
	Log *log = log_open(LOG_WITH_OPEN);
	uint64 lane = lane_key(VARDATA_ANY(entity), VARSIZE_ANY_EXHDR(entity), 0);
	TransactionId xid = InvalidTransactionId;
	const LogRow *row;

	log_seek(log, among);
	while (!TransactionIdIsValid(xid) && (row = log_next(log)))
	{
		*sequence = row->ref.sequence;
		if (TransactionIdIsValid(row->open_xid) && log_lane(row) == lane)
			xid = SubTransGetTopmostTransaction(row->open_xid);
	}
	log_close(log);
	return xid;
}
