/*
 * truncate.h
 *		The events of a TRUNCATE.
 */
#ifndef OUTBOX_CAPTURE_TRUNCATE_H
#define OUTBOX_CAPTURE_TRUNCATE_H

#include "capture/capture.h"

/* For the table's BEFORE and AFTER triggers.  "command" lasts as long as the TRUNCATE does. */
extern void truncate_begin(Relation table, MemoryContext command);
extern void truncate_end(Relation table);

/* Between those two, changes to the table's rows must emit nothing. */
extern bool truncate_is_under_way(Oid table);

/* Emits that all rows of the table's topic are gone.  Returns false if the topic is too long. */
extern bool truncate_topic(Relation table, const Capture *capture);

#endif
