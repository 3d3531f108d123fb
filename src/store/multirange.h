/*
 * multirange.h
 *		Sets of numbers as the tables hold them: int8multirange.
 */
#ifndef OUTBOX_MULTIRANGE_H
#define OUTBOX_MULTIRANGE_H

#include "base/rangeset.h"

extern Datum rangeset_datum(const RangeSet *set);

/* Numbers begin at 0. */
extern RangeSet rangeset_from_datum(Datum multirange);
extern void rangeset_read(RangeSet *set, Datum multirange);

#endif
