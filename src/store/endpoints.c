/*
 * endpoints.c
 *		Reads where a subscriber's requests go.  That has keys and certificates
 *		in it, so only those that are being sent to are kept in memory.
 */
#include "compat.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "clock.h"
#include "http/headers.h"
#include "store/endpoints.h"
#include "store/sql.h"

static Statement endpoint_row = {
	"SELECT url, secret, old_secret, old_secret_until, headers, format, batch_size > 1, timeout,"
	"       tls_ca, tls_cert, tls_key, url ~ '^[^/]*//[^/?#]*@'"
	" FROM outbox.subscriber WHERE id = $1",
	{INT8OID}};

static Format
read_format(const char *name)
{
	if (strcmp(name, "cloudevents") == 0)
		return FORMAT_CLOUDEVENTS;
	return strcmp(name, "raw") == 0 ? FORMAT_RAW : FORMAT_STANDARD;
}

Endpoint *
endpoint_load(int64 subscriber)
{
	static uint64 serial;
	Rows rows = sql_run(&endpoint_row, Int64GetDatum(subscriber));

	if (rows.count == 0)
		return NULL;

	const NullableDatum *row = row_at(&rows, 0);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox endpoint", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Endpoint *endpoint = palloc(sizeof(Endpoint));

	*endpoint = (Endpoint){
		.context = context,
		.serial = ++serial,
		.url = cell_string(&row[0]),
		.signer = signer_create(cell_string(&row[1])),
		.old_signer = row[2].isnull ? NULL : signer_create(cell_string(&row[2])),
		.old_signer_until = cell_int8(&row[3]),
		.headers = row[4].isnull ? NIL : headers_list(DatumGetJsonbP(row[4].value)),
		.format = read_format(cell_string(&row[5])),
		.batched = cell_bool(&row[6]),
		.timeout = interval_microseconds(DatumGetIntervalP(row[7].value)),
		.tls_ca = cell_string(&row[8]),
		.tls_cert = cell_string(&row[9]),
		.tls_key = cell_string(&row[10]),
		.has_credentials = cell_bool(&row[11]),
	};
	MemoryContextSwitchTo(caller);
	return endpoint;
}
