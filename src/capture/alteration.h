/*
 * alteration.h
 *		Commands that give a captured table's rows other values, or other keys.
 */
#ifndef OUTBOX_CAPTURE_ALTERATION_H
#define OUTBOX_CAPTURE_ALTERATION_H

#include "nodes/pg_list.h"

/* For ddl_command_start, table_rewrite and ddl_command_end.  Other commands are ignored. */
extern void alteration_begin(Node *command);
extern void alteration_before_rewrite(Oid table);
extern void alteration_end(const Node *command);

/* Instead of the first, for a DROP that takes columns along: a list of ObjectAddress. */
extern void alteration_begin_cuts(const Node *command, const List *columns);

#endif
