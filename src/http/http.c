/*
 * http.c
 *		Drives one libcurl multi handle through its socket interface.
 *
 * Easy handles and connections are reused.  libcurl allocates with malloc: it
 * has resolver threads, and PostgreSQL's allocator is not for threads.
 */
#include "compat.h"

#include <signal.h>

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/clock.h"
#include "http/reply.h"
#include "http/sockets.h"
#include "http/transfer.h"

#define LONGEST_SEARCH 128

struct Http
{
	MemoryContext context;
	CURLM *multi;
	Sockets sockets;
	SleepHandler on_sleep;
	Instant timer_at;
	dlist_head idle;
	dlist_head active;
	dlist_head failed_setup; /* could not be started; their handlers are yet to hear */
	bool signals_blocked;
	sigset_t signals;
};

/* The new thread inherits this mask, and so never runs PostgreSQL's signal handlers. */
int
http_resolver_starts(void *resolver, void *reserved, void *argument)
{
	Http *http = argument;
	sigset_t all;

	sigfillset(&all);
	if (!http->signals_blocked)
		sigprocmask(SIG_BLOCK, &all, &http->signals);
	http->signals_blocked = true;
	return 0;
}

static int
on_timer(CURLM *multi, long milliseconds, void *argument)
{
	Http *http = argument;

	if (milliseconds <= 0)
		http->timer_at = milliseconds == 0 ? 0 : NEVER;
	else
		http->timer_at = clock_now() + MILLISECONDS(milliseconds);
	return 0;
}

static void
check(CURLMcode result)
{
	if (result != CURLM_OK)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY),
				errmsg("libcurl failed: %s", curl_multi_strerror(result)));
}

Http *
http_create(int max_connections, const char *wait_event, SleepHandler on_sleep)
{
	static bool initialized;
	Http *http = palloc0(sizeof(Http));

	if (!initialized && curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		elog(ERROR, "could not initialize libcurl");
	initialized = true;

	http->context = CurrentMemoryContext;
	http->on_sleep = on_sleep;
	http->timer_at = NEVER;
	dlist_init(&http->idle);
	dlist_init(&http->active);
	dlist_init(&http->failed_setup);
	poller_open(&http->sockets.poller, wait_event);
	if (!(http->multi = curl_multi_init()))
	{
		sockets_free(&http->sockets);
		check(CURLM_OUT_OF_MEMORY);
	}
	curl_multi_setopt(http->multi, CURLMOPT_SOCKETFUNCTION, sockets_on_interest);
	curl_multi_setopt(http->multi, CURLMOPT_SOCKETDATA, &http->sockets);
	curl_multi_setopt(http->multi, CURLMOPT_TIMERFUNCTION, on_timer);
	curl_multi_setopt(http->multi, CURLMOPT_TIMERDATA, http);
	curl_multi_setopt(http->multi, CURLMOPT_MAXCONNECTS, (long) max_connections);
	return http;
}

void
http_destroy(Http *http)
{
	dlist_iter iterator;

	while (!dlist_is_empty(&http->active))
		http_cancel(dlist_head_element(Transfer, node, &http->active));
	while (!dlist_is_empty(&http->failed_setup))
		http_cancel(dlist_head_element(Transfer, node, &http->failed_setup));
	dlist_foreach(iterator, &http->idle)
		transfer_destroy(dlist_container(Transfer, node, iterator.cur));
	curl_multi_cleanup(http->multi);
	sockets_free(&http->sockets);
}

/* A handle that last served this endpoint needs no setting up. */
static Transfer *
idle_transfer(Http *http, const Endpoint *endpoint)
{
	int looked = 0;
	dlist_iter iterator;

	dlist_foreach(iterator, &http->idle)
	{
		Transfer *transfer = dlist_container(Transfer, node, iterator.cur);

		if (transfer->endpoint_serial == endpoint->serial)
			return transfer;
		if (++looked == LONGEST_SEARCH)
			break;
	}
	if (dlist_is_empty(&http->idle))
	{
		Transfer *transfer = MemoryContextAllocZero(http->context, sizeof(Transfer));

		transfer->http = http;
		transfer->sockets = &http->sockets;
		if (!(transfer->easy = curl_easy_init()))
			check(CURLM_OUT_OF_MEMORY);
		dlist_push_head(&http->idle, &transfer->node);
	}
	return dlist_tail_element(Transfer, node, &http->idle);
}

Transfer *
http_start(Http *http, const Endpoint *endpoint, const Message *message, ReplyHandler handler,
		   void *argument)
{
	Transfer *transfer = idle_transfer(http, endpoint);

	transfer->handler = handler;
	transfer->argument = argument;
	transfer->setup = transfer_prepare(transfer, endpoint, message);
	if (transfer->setup == CURLE_OK)
		check(curl_multi_add_handle(http->multi, transfer->easy));
	dlist_delete(&transfer->node);
	dlist_push_tail(transfer->setup == CURLE_OK ? &http->active : &http->failed_setup,
					&transfer->node);
	return transfer;
}

void
http_cancel(Transfer *transfer)
{
	Http *http = transfer->http;

	curl_multi_remove_handle(http->multi, transfer->easy);
	transfer_release(transfer);
	dlist_delete(&transfer->node);
	dlist_push_head(&http->idle, &transfer->node);
}

static void
finish(Transfer *transfer, CURLcode result)
{
	Reply reply;

	reply_judge(&transfer->response, result, &reply);
	http_cancel(transfer);
	transfer->handler(transfer->argument, &reply);
}

static bool
finish_ended(Http *http)
{
	const CURLMsg *message;
	int left;
	bool any = false;

	while (!dlist_is_empty(&http->failed_setup))
	{
		Transfer *transfer = dlist_head_element(Transfer, node, &http->failed_setup);

		finish(transfer, transfer->setup);
		any = true;
	}
	while ((message = curl_multi_info_read(http->multi, &left)))
	{
		char *transfer;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
		finish((Transfer *) transfer, message->data.result);
		any = true;
	}
	return any;
}

static void
act(Http *http, curl_socket_t fd, int events)
{
	int running;
	CURLMcode result = curl_multi_socket_action(http->multi, fd, events, &running);

	if (http->signals_blocked)
		sigprocmask(SIG_SETMASK, &http->signals, NULL);
	http->signals_blocked = false;
	check(result);
}

static void
act_on_timer(Http *http, Instant now)
{
	if (http->timer_at > now)
		return;
	http->timer_at = NEVER;
	act(http, CURL_SOCKET_TIMEOUT, 0);
}

static void
act_on_sockets(Http *http, const Ready *ready, int count)
{
	for (int i = 0; i < count; i++)
		if (sockets_is_awaited(&http->sockets, ready[i].socket))
			act(http, ready[i].socket,
				(ready[i].events & POLLER_READ ? CURL_CSELECT_IN : 0) |
					(ready[i].events & POLLER_WRITE ? CURL_CSELECT_OUT : 0));
}

static int
await_sockets(Http *http, Ready ready[POLLER_BATCH], Instant until, bool eager)
{
	Instant start = clock_now();
	int count = eager && until > start ? poller_spin(&http->sockets.poller, ready) : 0;

	if (count > 0)
		return count;
	count = poller_sleep(&http->sockets.poller,
						 clock_milliseconds_until(Min(until, http->timer_at), start), ready);
	if (http->on_sleep)
		http->on_sleep(start, clock_now());
	return count;
}

void
http_run(Http *http, Instant until, bool eager)
{
	Ready ready[POLLER_BATCH];
	int count = 0;

	act_on_timer(http, clock_now());
	if (!dlist_is_empty(&http->active))
		count = poller_poll(&http->sockets.poller, ready);
	if (!finish_ended(http) && count == 0)
		count = await_sockets(http, ready, until, eager);
	act_on_sockets(http, ready, count);
	finish_ended(http);
}
