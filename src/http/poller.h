/*
 * poller.h
 *		Waits for many sockets and the process latch at once.
 */
#ifndef OUTBOX_POLLER_H
#define OUTBOX_POLLER_H

#include "storage/latch.h"

#define POLLER_READ 1
#define POLLER_WRITE 2
#define POLLER_BATCH 256
#define POLLER_LARGEST_BATCH 16384

typedef struct Ready
{
	int socket;
	int events; /* both, if it has failed */
} Ready;

typedef struct Poller
{
	int fd;
	WaitEventSet *waits;
	uint32 wait_event;
	int spins_to_skip;
	int spin_penalty;
} Poller;

extern void poller_open(Poller *poller, const char *wait_event);
extern void poller_close(Poller *poller);

/* Raises no error.  old_events is 0 for a socket that is not watched, as is events to stop. */
extern bool poller_watch(Poller *poller, int socket, int old_events, int events);

/*
 * These give the sockets that are ready: now, within microseconds, or within the
 * time given.  poller_sleep() also ends when the latch is set.
 */
extern int poller_poll(Poller *poller, Ready *ready, int most);
extern int poller_spin(Poller *poller, Ready ready[POLLER_BATCH]);
extern int poller_sleep(Poller *poller, long milliseconds, Ready ready[POLLER_BATCH]);

#endif
