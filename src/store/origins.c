/*
 * origins.c
 *		Remembers the stamps that outbox.own_origins() gives.
 */
#include "compat.h"

#include "utils/memutils.h"

#include "store/origins.h"
#include "store/sql.h"

static Statement own_origins = {"SELECT unnest(outbox.own_origins())"};

static List *origins;

void
origins_load(void)
{
	Rows rows = sql_run(&own_origins, 0);
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	list_free(origins);
	origins = NIL;
	for (int i = 0; i < rows.count; i++)
		origins = lappend_int(origins, cell_int4(row_at(&rows, i)));
	MemoryContextSwitchTo(caller);
}

bool
origin_is_own(int32 origin)
{
	return list_member_int(origins, origin);
}
