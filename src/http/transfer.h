/*
 * transfer.h
 *		One libcurl easy handle, and the request that it is making.  Private to
 *		the HTTP files.
 */
#ifndef OUTBOX_TRANSFER_H
#define OUTBOX_TRANSFER_H

#include <curl/curl.h>

#include "lib/ilist.h"

#include "http/http.h"
#include "http/reply.h"
#include "http/sockets.h"

#if !CURL_AT_LEAST_VERSION(7, 80, 0)
#error "outbox needs libcurl 7.80 or later"
#endif

#define FEW_HEADERS 12

struct Transfer
{
	Http *http;
	Sockets *sockets;
	CURL *easy;
	CURLU *url;
	dlist_node node; /* in http->idle or http->active */
	ReplyHandler handler;
	void *argument;
	CURLcode setup;

	/* What the handle was last set up for */
	uint64 endpoint_serial;
	uint64 proxy_hash;
	bool proxied;
	bool uses_tls;

	struct curl_slist few_headers[FEW_HEADERS];
	struct curl_slist *headers; /* those, or an allocation */

	Response response;
};

extern CURLcode transfer_prepare(Transfer *transfer, const Endpoint *endpoint,
								 const Message *message);
extern void transfer_release(Transfer *transfer);
extern void transfer_destroy(Transfer *transfer);

/* http.c */
extern int http_resolver_starts(void *resolver, void *reserved, void *http);

#endif
