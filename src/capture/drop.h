/*
 * drop.h
 *		Commands that drop captured tables, or take their columns along.
 */
#ifndef OUTBOX_CAPTURE_DROP_H
#define OUTBOX_CAPTURE_DROP_H

#include "nodes/nodes.h"

/* For ddl_command_start.  Commands other than DROP are ignored. */
extern void drop_begin(const Node *command);

#endif
