/*
 * triggers.h
 *		The capture triggers on users' tables.
 */
#ifndef OUTBOX_TRIGGERS_H
#define OUTBOX_TRIGGERS_H

#include "nodes/pg_list.h"
#include "utils/rel.h"

/*
 * A capture is one trigger of each of the first five kinds.  The first is the main one, whose
 * arguments are the options.  In 0.1.0 the main trigger was the only one, and of the last kind.
 */
typedef enum TriggerKind
{
	ON_INSERT,
	ON_UPDATE,
	ON_DELETE,
	BEFORE_TRUNCATE,
	AFTER_TRUNCATE,
	ON_ANY_ROW
} TriggerKind;

/* Copies of the table's triggers that call outbox.capture().  The last two may give NULL. */
extern List *triggers_find(Relation table);
extern Trigger *triggers_find_main(Relation table);
extern Trigger *triggers_find_kind(Relation table, TriggerKind kind);

/* Whether the table exists, and has a main trigger.  It is locked against being dropped. */
extern bool table_is_captured(Oid table);

/* Whether the main trigger is there, and would fire in this session. */
extern bool triggers_are_on(Relation table);

/* The OIDs of all captured tables, with their partitions.  None is locked. */
extern List *triggers_captured_tables(void);

/* A table not in "except" that is captured under this topic, or InvalidOid. */
extern Oid triggers_find_topic(const char *topic, const List *except);

/* Keeps others from taking the topic until this transaction ends. */
extern void triggers_lock_topic(const char *topic);

/* The second waits for the transactions that have called the first, and holds off new ones. */
extern void triggers_announce_capture(void);
extern void triggers_await_captures(void);

/* Ordinary DDL, with the caller's rights.  The table must be locked, and not open. */
extern void trigger_create(Oid table, TriggerKind kind, const char *name, const List *arguments);
extern void trigger_drop(Oid table, const char *name);

/* For a partition's triggers on TRUNCATE.  These need no right to the schema "outbox". */
extern void trigger_add_directly(Oid table, TriggerKind kind, const char *name, char enabled);
extern void trigger_remove_directly(Oid trigger);

/* These need no rights, and work on a partition's copy of a trigger too. */
extern void trigger_set_arguments(Relation table, Oid trigger, const List *arguments);
extern void trigger_set_enabled(Relation table, Oid trigger, char enabled);

#endif
