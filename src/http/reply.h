/*
 * reply.h
 *		What comes of one request.  Private to the HTTP files.
 */
#ifndef OUTBOX_REPLY_H
#define OUTBOX_REPLY_H

#include <curl/curl.h>

#include "scheduler/types.h"

#define RESPONSE_KEPT 512

/* What libcurl's callbacks have heard so far. */
typedef struct Hearing
{
	CURL *easy;
	bool connected;
	bool address_refused;
	bool has_headers; /* all of a final reply's */
	size_t received;
	int response_length;
	char response[RESPONSE_KEPT + 1];
	char error[CURL_ERROR_SIZE];
} Hearing;

extern void reply_expect(Hearing *hearing, CURL *easy);
extern size_t reply_on_header(char *line, size_t one, size_t length, void *hearing);
extern size_t reply_on_body(char *data, size_t one, size_t length, void *hearing);

/* The reply points into hearing. */
extern void reply_judge(Hearing *hearing, CURLcode result, Reply *reply);

#endif
