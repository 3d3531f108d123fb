/*
 * horizon.h
 *		Hands out sequence numbers, and says up to which one the log is complete.
 */
#ifndef OUTBOX_HORIZON_H
#define OUTBOX_HORIZON_H

#include "store/catalog.h"

/*
 * The caller must have locked outbox.event.  Between these two calls it inserts the row and its
 * index entries.  It must make the second call even after an error.
 */
extern int64 horizon_take_number(const Catalog *catalog);
extern void horizon_number_used(void);

/* *highest is above the result if an emit that is under way holds the horizon back. */
extern int64 horizon_read(const Catalog *catalog, int64 *highest);

/* The process whose emit holds the horizon back, or 0. */
extern int horizon_holder(void);

#endif
