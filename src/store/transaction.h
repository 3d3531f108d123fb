/*
 * transaction.h
 *		The relay's transactions: begun when first needed, and over before it waits.
 */
#ifndef OUTBOX_TRANSACTION_H
#define OUTBOX_TRANSACTION_H

#include "store/catalog.h"
#include "store/log.h"

/* How long to leave a step that has failed. */
#define RETRY_AFTER_ERROR MILLISECONDS(100)

typedef void (*Step)(void *argument);

extern const Catalog *transaction_need(void);
extern Log *transaction_log(void);
extern void transaction_end(void);
extern ErrorData *transaction_attempt(Step step, void *argument);
extern bool transaction_try(Step step, void *argument, const char *activity);
extern bool error_is_passing(const ErrorData *error);

#endif
