/*
 * triggers.h
 *		The capture triggers on users' tables.
 */
#ifndef OUTBOX_TRIGGERS_H
#define OUTBOX_TRIGGERS_H

#include "nodes/pg_list.h"
#include "utils/rel.h"

/* The table's triggers that call outbox.capture(), as Trigger pointers into a copy. */
extern List *triggers_find(Relation table);

/* Ordinary DDL, with the caller's rights.  The table must be locked, and not open. */
extern void trigger_create(Oid table, const char *name, const List *arguments);
extern void trigger_drop(Oid table, const char *name);

/* Needs no rights, keeps a disabled trigger disabled, and works on a partition's copy. */
extern void trigger_set_arguments(Oid trigger, const List *arguments);

/* In an event trigger: the OIDs of the tables whose columns the command may have renamed. */
extern List *triggers_altered_tables(void);

#endif
