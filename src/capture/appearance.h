/*
 * appearance.h
 *		Which changes to a table's definition can show in its events.
 */
#ifndef OUTBOX_CAPTURE_APPEARANCE_H
#define OUTBOX_CAPTURE_APPEARANCE_H

#include "nodes/parsenodes.h"

#include "capture/capture.h"

/* Whether a column that events show has this type in it. */
extern bool appearance_has_type(const Capture *capture, Oid type);

/* Whether the command gives such a column other values, if it rewrites the table. */
extern bool appearance_is_recomputed(const AlterTableCmd *command, const Capture *capture);

/* Whether rows could look different, though their old columns keep their values. */
extern bool appearance_may_differ(const Capture *before, const Capture *after, bool is_rewritten);

#endif
