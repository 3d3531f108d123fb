/*
 * origins.c
 *		Tells the matching rule which stamps outbox.own_origins() gives.
 */
#include "compat.h"

#include "routing/subscription.h"
#include "store/origins.h"
#include "store/sql.h"

static Statement own_origins = {"SELECT pg_catalog.unnest(outbox.own_origins())"};

void
origins_load(void)
{
	Rows rows = sql_run(&own_origins, 0);
	List *origins = NIL;

	for (int i = 0; i < rows.count; i++)
		origins = lappend_int(origins, cell_int4(row_at(&rows, i)));
	origins_set(origins);
}
