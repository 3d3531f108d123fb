/*
 * poller.c
 *		A WaitEventSet cannot drop a socket, so ours holds one epoll or kqueue
 *		descriptor, and that holds the sockets.
 */
#include "compat.h"

#include <unistd.h>
#ifdef HAVE_SYS_EPOLL_H
#include <sys/epoll.h>
#else
#include <sys/event.h>
#endif

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "base/clock.h"
#include "http/poller.h"

/* In microseconds.  Sleeping and being woken takes about as long. */
#define LONGEST_SPIN 50
#define MOST_SPINS_SKIPPED 1024

#ifdef HAVE_SYS_EPOLL_H

static int
create_queue(void)
{
	return epoll_create1(EPOLL_CLOEXEC);
}

bool
poller_watch(Poller *poller, int socket, int old_events, int events)
{
	struct epoll_event event = {
		.events = (events & POLLER_READ ? EPOLLIN : 0) | (events & POLLER_WRITE ? EPOLLOUT : 0),
		.data.fd = socket,
	};

	if (!events)
		return epoll_ctl(poller->fd, EPOLL_CTL_DEL, socket, &event) == 0;
	return epoll_ctl(poller->fd, old_events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, socket, &event) == 0;
}

int
poller_poll(Poller *poller, Ready *ready, int most)
{
	static struct epoll_event events[POLLER_LARGEST_BATCH];
	int count = epoll_wait(poller->fd, events, most, 0);

	for (int i = 0; i < count; i++)
		ready[i] = (Ready){events[i].data.fd, (events[i].events & ~EPOLLOUT ? POLLER_READ : 0) |
												  (events[i].events & ~EPOLLIN ? POLLER_WRITE : 0)};
	return Max(count, 0);
}

#else

static int
create_queue(void)
{
	return kqueue();
}

static bool
watch_one(Poller *poller, int socket, short filter, bool was_wanted, bool wanted)
{
	struct kevent event;

	EV_SET(&event, socket, filter, wanted ? EV_ADD : EV_DELETE, 0, 0, NULL);
	return wanted == was_wanted || kevent(poller->fd, &event, 1, NULL, 0, NULL) == 0;
}

bool
poller_watch(Poller *poller, int socket, int old_events, int events)
{
	return watch_one(poller, socket, EVFILT_READ, old_events & POLLER_READ, events & POLLER_READ) &&
		   watch_one(poller, socket, EVFILT_WRITE, old_events & POLLER_WRITE,
					 events & POLLER_WRITE);
}

int
poller_poll(Poller *poller, Ready *ready, int most)
{
	static struct kevent events[POLLER_LARGEST_BATCH];
	int count = kevent(poller->fd, NULL, 0, events, most, &(struct timespec){0});

	for (int i = 0; i < count; i++)
		ready[i] = (Ready){(int) events[i].ident,
						   events[i].filter == EVFILT_READ ? POLLER_READ : POLLER_WRITE};
	return Max(count, 0);
}

#endif

void
poller_open(Poller *poller, const char *wait_event)
{
	poller->wait_event = wait_event_named(wait_event);
	poller->waits = wait_event_set_create(3);
	poller->fd = create_queue();
	if (poller->fd < 0)
	{
		FreeWaitEventSet(poller->waits);
		ereport(ERROR, errcode_for_socket_access(), errmsg("could not create an event queue: %m"));
	}
	AddWaitEventToSet(poller->waits, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(poller->waits, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	AddWaitEventToSet(poller->waits, WL_SOCKET_READABLE, poller->fd, NULL, NULL);
}

void
poller_close(Poller *poller)
{
	FreeWaitEventSet(poller->waits);
	close(poller->fd);
}

/*
 * A receiver on the same machine answers sooner than we could sleep and wake.
 * With any other this fails, and is then tried ever more rarely.
 */
int
poller_spin(Poller *poller, Ready ready[POLLER_BATCH])
{
	Instant start = clock_now();
	int count = 0;

	if (poller->spins_to_skip > 0)
	{
		poller->spins_to_skip--;
		return 0;
	}
	while (count == 0 && clock_now() < start + LONGEST_SPIN)
		count = poller_poll(poller, ready, POLLER_BATCH);
	if (count > 0)
		poller->spin_penalty /= 2;
	else
	{
		poller->spins_to_skip = poller->spin_penalty;
		poller->spin_penalty = Min(2 * poller->spin_penalty + 1, MOST_SPINS_SKIPPED);
	}
	return count;
}

int
poller_sleep(Poller *poller, long milliseconds, Ready ready[POLLER_BATCH])
{
	WaitEvent events[3];
	int count = WaitEventSetWait(poller->waits, milliseconds, events, 3, poller->wait_event);

	for (int i = 0; i < count; i++)
		if (events[i].events & WL_SOCKET_READABLE)
			return poller_poll(poller, ready, POLLER_BATCH);
	return 0;
}
