/*
 * pace.h
 *		How hard one receiver may be pressed.
 */
#ifndef OUTBOX_PACE_H
#define OUTBOX_PACE_H

#include "scheduler/types.h"

/* Lanes wait in two lines, so that neither new events nor retries crowd the other out. */
typedef enum Line
{
	LINE_FRESH,
	LINE_RETURNING, /* has failed, or comes back from parking */
	NLINES
} Line;

typedef struct Pace
{
	int in_flight;
	int returning; /* of those, from LINE_RETURNING */
	int window;	   /* requests allowed in flight ... */
	int counted;   /* ... of those that are not stragglers */
	Instant last_activity;

	/* A round is one window's worth of requests, all started at the same width. */
	uint32 round;
	int round_replies;
	int round_silences;
	int64 round_latency;
	int64 round_quickest;
	int64 round_slowest;
	bool round_was_idle;
	bool round_was_full;
	bool just_widened;
	int rounds_to_rest;
	int64 latency; /* mean at this width; 0 before any reply */
	int64 quickest;
	int64 last_latency;

	Instant held_until; /* Retry-After */
	Instant rate_from;	/* the last start, as rate_limit counts it */

	/* Outages */
	int64 answers; /* replies that showed the receiver to be there */
	int silences;  /* other outcomes since the last of them */
	Instant answered_at;
	bool down;
	bool unreachable;
	int probes[NLINES];
	Instant probe_at[NLINES];

	/* Failures spend credit; acknowledgements and time earn it back. */
	double credit;
	Instant credit_at;
	Instant slowed_at;
} Pace;

/* How one request went, apart from its reply. */
typedef struct Passage
{
	Line line;
	uint32 round;
	int64 latency;
	bool awaited; /* the relay had time to spare meanwhile */
} Passage;

extern void pace_init(Pace *pace, bool down);
extern void pace_forgive(Pace *pace);
extern Instant pace_next_start(Pace *pace, const Policy *policy, Line line, Instant now);
extern void pace_started(Pace *pace, const Policy *policy, Line line, Instant now);
extern void pace_ended(Pace *pace, Line line);
extern void pace_replied(Pace *pace, const Policy *policy, const Reply *reply,
						 const Passage *passage, Instant now);
extern int64 pace_retry_delay(const Policy *policy, const Failure *failure, bool in_outage,
							  int64 latency, Instant now);
extern int64 pace_patience(const Pace *pace);
extern bool pace_is_silent(const Pace *pace);
extern bool pace_is_down(const Pace *pace);
extern bool pace_is_well(const Pace *pace);
extern bool pace_is_slowed(const Pace *pace);
extern bool pace_is_troubled(const Pace *pace);

#endif
