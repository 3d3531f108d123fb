/*
 * endpoints.h
 *		Makes an Endpoint from a row of outbox.subscriber.
 */
#ifndef OUTBOX_ENDPOINTS_H
#define OUTBOX_ENDPOINTS_H

#include "http/endpoint.h"

/* NULL if the subscriber is gone.  Its context is below the current one. */
extern Endpoint *endpoint_load(int64 subscriber);

#endif
