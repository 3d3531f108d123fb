/*
 * partitions.h
 *		Tables that join or leave a captured table, with their rows.
 */
#ifndef OUTBOX_CAPTURE_PARTITIONS_H
#define OUTBOX_CAPTURE_PARTITIONS_H

#include "capture/capture.h"

/* After the command.  The first is for inheritance too. */
extern void partitions_joined(Oid parent, Oid child);
extern void partitions_detached(Oid parent, Oid partition);

/*
 * Visits the partition and those below it, if their changes are being emitted.  That goes by the
 * parent's options, since a detached partition has none left.  A table can be given as both.
 */
extern void partitions_each(Oid parent, Oid partition, void (*visit)(Capture *));

#endif
