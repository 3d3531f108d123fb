/*
 * worker.h
 *		A relay as a process: its start, its claim on a database, and its end.
 */
#ifndef OUTBOX_WORKER_H
#define OUTBOX_WORKER_H

#include "postmaster/bgworker.h"

#include "clock.h"
#include "shared.h"

/* For an assistant, pass its loan.  Returns NULL if there is no worker slot. */
extern BackgroundWorkerHandle *worker_start(Oid database, const Loan *loan);

/* Claims the database or the loan, or exits, and connects.  Returns the loan, if any. */
extern Loan *worker_begin(Oid database);

extern bool worker_needs_reload(void);
extern void worker_report(Problem problem);
extern void worker_exit(bool installed, Instant wake_at) __attribute__((noreturn));

#endif
