/*
 * handshakes.h
 *		Rations the further TLS connections that feeds open.
 */
#ifndef OUTBOX_HANDSHAKES_H
#define OUTBOX_HANDSHAKES_H

#include "scheduler/feed.h"

/* When the feed may have one more request in flight than it has now. */
extern Instant handshakes_allow_at(Feed *feed, Instant now);
extern void handshakes_note_launch(Feed *feed, Instant now);
extern void handshakes_note_sleep(int64 duration);

#endif
