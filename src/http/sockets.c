/*
 * sockets.c
 *		libcurl loses interest in a connection after each reply, and regains it with
 *		the next request.  Watching on in between saves two system calls in six.
 *		That is safe only for a socket whose closing we will hear of.
 */
#include "compat.h"

#include <unistd.h>

#include "http/sockets.h"

typedef struct Socket
{
	uint8 watched; /* the events that the poller has */
	bool wanted;   /* libcurl is interested */
	bool ours;	   /* we opened it, so we hear when it is closed */
} Socket;

void
sockets_free(Sockets *sockets)
{
	poller_close(&sockets->poller);
	free(sockets->by_descriptor);
}

/* NULL if there is no memory. */
static Socket *
find(Sockets *sockets, curl_socket_t fd)
{
	if (fd >= sockets->count)
	{
		int count = Max(2 * fd, 64);
		Socket *grown = realloc(sockets->by_descriptor, count * sizeof(Socket));

		if (!grown)
			return NULL;
		memset(&grown[sockets->count], 0, (count - sockets->count) * sizeof(Socket));
		sockets->by_descriptor = grown;
		sockets->count = count;
	}
	return &sockets->by_descriptor[fd];
}

static void
watch(Sockets *sockets, curl_socket_t fd, int events)
{
	Socket *socket = &sockets->by_descriptor[fd];

	if (socket->watched != events)
		socket->watched = poller_watch(&sockets->poller, fd, socket->watched, events) ? events : 0;
}

int
sockets_on_interest(CURL *easy, curl_socket_t fd, int what, void *sockets, void *unused)
{
	Socket *socket = find(sockets, fd);

	if (!socket)
		return -1;
	socket->wanted = what != CURL_POLL_REMOVE;
	if (socket->wanted)
		watch(sockets, fd,
			  (what & CURL_POLL_IN ? POLLER_READ : 0) | (what & CURL_POLL_OUT ? POLLER_WRITE : 0));
	else if (!socket->ours)
		watch(sockets, fd, 0);
	return 0;
}

/* An idle connection is readable when its peer hangs up.  libcurl will find that out. */
bool
sockets_is_awaited(Sockets *sockets, curl_socket_t fd)
{
	if (!sockets->by_descriptor[fd].wanted)
		watch(sockets, fd, 0);
	return sockets->by_descriptor[fd].wanted;
}

curl_socket_t
sockets_open(Sockets *sockets, const struct curl_sockaddr *address)
{
	curl_socket_t fd = socket(address->family, address->socktype, address->protocol);
	Socket *entry = fd == CURL_SOCKET_BAD ? NULL : find(sockets, fd);

	if (entry)
		*entry = (Socket){.ours = true};
	return fd;
}

int
sockets_close(void *argument, curl_socket_t fd)
{
	Sockets *sockets = argument;

	if (fd < sockets->count)
		sockets->by_descriptor[fd] = (Socket){0};
	return close(fd);
}
