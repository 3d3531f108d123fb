/*
 * clock.h
 *		Time that never steps.
 */
#ifndef OUTBOX_CLOCK_H
#define OUTBOX_CLOCK_H

#include "datatype/timestamp.h"

/* Microseconds on the scale of a TimestampTz. */
typedef int64 Instant;

#define NEVER PG_INT64_MAX
#define MILLISECONDS(n) (1000 * (int64) (n))
#define SECONDS(n) (USECS_PER_SEC * (int64) (n))

extern Instant clock_now(void);
extern bool clock_has_stepped(void);
extern void clock_resynchronize(void);
extern long clock_milliseconds_until(Instant at, Instant now);
extern Instant clock_next_poll(Instant since, Instant now);
extern int64 interval_microseconds(const Interval *interval);

#endif
