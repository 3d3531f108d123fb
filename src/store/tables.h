/*
 * tables.h
 *		What a capture asks the catalogs about users' tables.  Each List is one of tables' OIDs.
 */
#ifndef OUTBOX_TABLES_H
#define OUTBOX_TABLES_H

#include "nodes/pg_list.h"
#include "storage/lockdefs.h"

#include "store/sql.h"

/* Runs a query on the catalogs, whatever the session's search_path and rights. */
extern Rows tables_query(Statement *statement, Datum *arguments);

extern char *table_qualified_name(Oid table);

/* Whether it is an ordinary or a partitioned table. */
extern bool table_holds_rows(Oid relation);

/* The table first.  The lock is taken on the others. */
extern List *table_with_partitions(Oid table, LOCKMODE mode);

/* The tables that it inherits from, or is a partition of. */
extern List *table_parents(Oid table);

/* The relation or, if that is a composite type, the tables made OF it; and all below those. */
extern List *tables_altered_with(Oid relation, LOCKMODE mode);

/* Whether it is a composite type, or a column or a type is made of its rows. */
extern bool table_serves_as_type(Oid relation);

/* Whether Citus keeps its rows elsewhere. */
extern bool table_is_distributed(Oid table);

/* On ddl_command_end: the relations that the command made or changed. */
extern List *tables_of_command(void);

/* On ddl_command_end: those that it gave a trigger with either of the capture's functions. */
extern List *tables_given_capture_triggers(void);

/* On sql_drop: those that have lost a column or a constraint. */
extern List *tables_cut_by_command(void);

/* Whether the current role may call outbox_capture. */
extern bool role_may_capture(void);

#endif
