/*
 * database_list.h
 *		The launcher's list of databases.
 */
#ifndef OUTBOX_DATABASE_LIST_H
#define OUTBOX_DATABASE_LIST_H

#include "nodes/pg_list.h"

#include "base/shared.h"

/* Learns which can be connected to, and forgets those that are gone. */
extern void database_list_refresh(bool wake_all);

/* A list of Database. */
extern List *database_list(void);
extern bool database_is_in_use(const Database *database);

#endif
