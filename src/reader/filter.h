/*
 * filter.h
 *		What a subscriber's filter lets by, and how long it may take over it.
 */
#ifndef OUTBOX_FILTER_H
#define OUTBOX_FILTER_H

#include "utils/jsonb.h"
#include "utils/jsonpath.h"

#include "clock.h"

/*
 * For the relay.  Raises an error if the filter does, or takes too long.  A slow
 * or broken filter moves *rested_at into the future: leave it alone until then.
 */
extern bool filter_run(JsonPath *filter, Jsonb *payload, Instant *rested_at);

#endif
