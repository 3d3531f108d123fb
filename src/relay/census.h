/*
 * census.h
 *		The launcher's list of databases.
 */
#ifndef OUTBOX_CENSUS_H
#define OUTBOX_CENSUS_H

#include "nodes/pg_list.h"

#include "shared.h"

/* Learns which can be connected to, and forgets those that are gone. */
extern void census_take(bool wake_all);

/* A list of Database. */
extern List *census_list(void);
extern bool census_is_in_use(const Database *database);

#endif
