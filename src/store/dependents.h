/*
 * dependents.h
 *		The tables and columns that go when an object is dropped.
 */
#ifndef OUTBOX_DEPENDENTS_H
#define OUTBOX_DEPENDENTS_H

#include "catalog/objectaddress.h"

typedef struct Dependents
{
	List *tables;  /* OIDs */
	List *columns; /* an ObjectAddress for each column or attribute whose relation stays */
} Dependents;

/* Adds those of the object, and the object itself.  For a role, those of all that it owns. */
extern void dependents_add(Dependents *dependents, const ObjectAddress *object);

#endif
