/*
 * apply.h
 *		Carries out what users ask of the relay through outbox.change.
 */
#ifndef OUTBOX_APPLY_H
#define OUTBOX_APPLY_H

#include "clock.h"

typedef enum Applied
{
	APPLIED_ALL,  /* all that had committed before the call */
	APPLIED_SOME, /* call again at once */
	APPLY_FAILED,
} Applied;

extern void apply_init(void);
extern Applied apply_changes(Instant now);
extern void apply_deferred_changes(void);
extern Instant apply_next_wake(void);

#endif
