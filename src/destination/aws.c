/*
 * aws.c
 *		Signs requests with Amazon's Signature Version 4.
 *
 * Between two requests to one endpoint, only the time and the hash of the body differ, and both
 * have a fixed width.  So the texts to sign are laid out once, and each request fills their gaps.
 *
 * libcurl can sign too, but before 8.3 it gets a request wrong that removes a header, as ours do.
 */
#include "compat.h"

#include <time.h>

#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/input.h"
#include "destination/aws.h"
#include "event/headers.h"
#include "http/encoding.h"
#include "http/url.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define DATE_HEADER "x-amz-date"
#define HASH_HEADER "x-amz-content-sha256"
#define TOKEN_HEADER "x-amz-security-token"

#define DAY_WIDTH 8	  /* 20150830 */
#define TIME_WIDTH 16 /* 20150830T123600Z */
#define HASH_WIDTH (2 * SHA256_DIGEST_LENGTH)

struct AwsSigner
{
	const char *access_key_id;
	const char *secret_access_key;
	const char *session_token;
	const char *region;
	const char *service;
	char *signed_headers;

	/* It ends with the hash of the body, and has the time, and perhaps that hash, in a header. */
	StringInfoData canonical_request;
	int hash_offset; /* 0 if there is no such header */
	int time_offset;

	time_t second;
	char time[TIME_WIDTH + 1];

	/* Made anew each day, in their own context */
	MemoryContext day_context;
	Signer *key;
	char *string_to_sign; /* ends with a hash */
	char *authorization;  /* likewise */
};

/* A header, or a parameter of the query. */
static Header *
make_pair(const char *name, const char *value)
{
	Header *pair = palloc(sizeof(Header));

	*pair = (Header){pstrdup(name), pstrdup(value)};
	return pair;
}

static int
compare_pairs(const ListCell *a, const ListCell *b)
{
	const Header *first = lfirst(a);
	const Header *second = lfirst(b);
	int order = strcmp(first->name, second->name);

	return order != 0 ? order : strcmp(first->value, second->value);
}

/* The path has its escapes already, and is escaped once more.  Empty segments do not count. */
static void
append_canonical_path(StringInfo out, const char *path)
{
	do
	{
		path += strspn(path, "/");
		appendStringInfoChar(out, '/');
		append_percent_encoded(out, path, (int) strcspn(path, "/"));
		path += strcspn(path, "/");
	} while (*path != '\0');
}

static void
append_canonical_query(StringInfo out, char *query)
{
	List *parameters = NIL;
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	for (char *plus = query; (plus = strchr(plus, '+'));)
		*plus = ' ';
	for (query += strspn(query, "&"); *query != '\0'; query += strspn(query, "&"))
	{
		int name_length = (int) strcspn(query, "&=");
		char *value = query + name_length + (query[name_length] == '=');
		int value_length = (int) strcspn(value, "&");

		resetStringInfo(&text);
		append_percent_reencoded(&text, query, name_length);
		appendStringInfoChar(&text, '\0');
		append_percent_reencoded(&text, value, value_length);
		parameters = lappend(parameters, make_pair(text.data, text.data + strlen(text.data) + 1));
		query = value + value_length;
	}
	list_sort(parameters, compare_pairs);
	foreach(cell, parameters)
		appendStringInfo(out, "%s%s=%s", foreach_current_index(cell) > 0 ? "&" : "",
						 ((Header *) lfirst(cell))->name, ((Header *) lfirst(cell))->value);
	pfree(text.data);
}

static char *
lower_case(char *text)
{
	for (char *c = text; *c != '\0'; c++)
		*c = (char) pg_ascii_tolower(*c);
	return text;
}

/* These are all that must be signed.  Others are left out, since a proxy may change them. */
static List *
headers_to_sign(const AwsSigner *signer, const Endpoint *endpoint, const char *host)
{
	List *headers = list_make3(make_pair("host", host),
							   make_pair("content-type", message_content_type(endpoint)),
							   make_pair(DATE_HEADER, psprintf("%0*d", TIME_WIDTH, 0)));
	ListCell *cell;

	/* Only S3 and OpenSearch Serverless demand it, and every header costs time. */
	if (strcmp(signer->service, "s3") == 0 || strcmp(signer->service, "aoss") == 0)
		headers = lappend(headers, make_pair(HASH_HEADER, psprintf("%0*d", HASH_WIDTH, 0)));
	if (signer->session_token)
		headers = lappend(headers, make_pair(TOKEN_HEADER, signer->session_token));
	foreach(cell, endpoint->headers)
	{
		const Header *given = lfirst(cell);

		if (pg_strncasecmp(given->name, "x-amz-", strlen("x-amz-")) == 0)
			headers = lappend(headers, make_pair(lower_case(pstrdup(given->name)), given->value));
	}
	list_sort(headers, compare_pairs);
	return headers;
}

static void
lay_out_request(AwsSigner *signer, const Endpoint *endpoint)
{
	StringInfo out = &signer->canonical_request;
	UrlParts url = url_split(endpoint->url);
	List *headers = headers_to_sign(signer, endpoint, url.host);
	StringInfoData names;
	ListCell *cell;

	initStringInfo(out);
	initStringInfo(&names);
	appendStringInfoString(out, "POST\n");
	append_canonical_path(out, url.path);
	appendStringInfoChar(out, '\n');
	append_canonical_query(out, url.query);
	appendStringInfoChar(out, '\n');
	foreach(cell, headers)
	{
		const Header *header = lfirst(cell);

		appendStringInfo(&names, ";%s", header->name);
		appendStringInfo(out, "%s:", header->name);
		if (strcmp(header->name, HASH_HEADER) == 0)
			signer->hash_offset = out->len;
		else if (strcmp(header->name, DATE_HEADER) == 0)
			signer->time_offset = out->len;
		for (const char *c = header->value; *c != '\0'; c++)
			if (c[0] != ' ' || c[1] != ' ')
				appendStringInfoChar(out, *c);
		appendStringInfoChar(out, '\n');
	}
	signer->signed_headers = pstrdup(names.data + 1);
	appendStringInfo(out, "\n%s\n%0*d", signer->signed_headers, HASH_WIDTH, 0);
	pfree(names.data);
}

AwsSigner *
aws_signer_create(const Members *members, const Endpoint *endpoint)
{
	static const char *const own_headers[] = {DATE_HEADER, HASH_HEADER, TOKEN_HEADER};
	AwsSigner *signer = palloc0(sizeof(AwsSigner));

	members_check_known(members,
						"region, service, access_key_id, secret_access_key, session_token");
	signer->region = lower_case(member_read(members, "region", MEMBER_REQUIRED | MEMBER_WORD));
	signer->service = lower_case(member_read(members, "service", MEMBER_REQUIRED | MEMBER_WORD));
	signer->access_key_id = member_read(members, "access_key_id", MEMBER_REQUIRED | MEMBER_WORD);
	signer->secret_access_key =
		member_read(members, "secret_access_key", MEMBER_REQUIRED | MEMBER_ASCII);
	signer->session_token = member_read(members, "session_token", MEMBER_ASCII);
	for (size_t i = 0; i < lengthof(own_headers); i++)
		if (endpoint_header(endpoint, own_headers[i]))
			input_refuse(errmsg("headers cannot set \"%s\" when auth does", own_headers[i]),
						 errhint("Leave it out. A session token goes in auth, as session_token."));

	signer->day_context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox aws key", ALLOCSET_SMALL_SIZES);
	lay_out_request(signer, endpoint);
	return signer;
}

static void
begin_day(AwsSigner *signer, const char *day)
{
	MemoryContextReset(signer->day_context);

	MemoryContext caller = MemoryContextSwitchTo(signer->day_context);
	const char *steps[] = {day, signer->region, signer->service, "aws4_request"};
	const char *scope = psprintf("%s/%s/%s/%s", steps[0], steps[1], steps[2], steps[3]);
	const char *secret = psprintf("AWS4%s", signer->secret_access_key);

	signer->key = signer_create_for_key(secret, strlen(secret));
	for (size_t i = 0; i < lengthof(steps); i++)
	{
		Fingerprint next = signer_hmac(signer->key, steps[i], strlen(steps[i]));

		signer->key = signer_create_for_key(next.bytes, sizeof(next.bytes));
	}
	signer->string_to_sign =
		psprintf(ALGORITHM "\n%0*d\n%s\n%0*d", TIME_WIDTH, 0, scope, HASH_WIDTH, 0);
	signer->authorization =
		psprintf(ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%0*d",
				 signer->access_key_id, scope, signer->signed_headers, HASH_WIDTH, 0);
	MemoryContextSwitchTo(caller);
}

static void
begin_second(AwsSigner *signer, time_t second)
{
	pg_time_t now = second;
	char text[TIME_WIDTH + 1];

	pg_strftime(text, sizeof(text), "%Y%m%dT%H%M%SZ", pg_gmtime(&now));
	if (strncmp(text, signer->time, DAY_WIDTH) != 0)
		begin_day(signer, pnstrdup(text, DAY_WIDTH));
	signer->second = second;
	memcpy(signer->time, text, sizeof(text));
	memcpy(signer->canonical_request.data + signer->time_offset, text, TIME_WIDTH);
	memcpy(signer->string_to_sign + strlen(ALGORITHM "\n"), text, TIME_WIDTH);
}

/* Fills the gap at the end of the text, and returns where that is. */
static char *
end_with_hash(char *text, size_t length, Fingerprint hash)
{
	char *gap = text + length - (size_t) HASH_WIDTH;

	hex_encode((const char *) hash.bytes, sizeof(hash.bytes), gap);
	return gap;
}

void
aws_sign(AwsSigner *signer, Message *message)
{
	StringInfo request = &signer->canonical_request;
	time_t now = time(NULL);

	if (now != signer->second)
		begin_second(signer, now);

	char *string = signer->string_to_sign;
	size_t length = strlen(string);
	const char *body_hash = end_with_hash(request->data, request->len,
										  fingerprint(message->body.data, message->body.len));

	if (signer->hash_offset > 0)
	{
		memcpy(request->data + signer->hash_offset, body_hash, (size_t) HASH_WIDTH);
		message_add_header(message, HASH_HEADER, body_hash);
	}
	end_with_hash(string, length, fingerprint(request->data, request->len));
	end_with_hash(signer->authorization, strlen(signer->authorization),
				  signer_hmac(signer->key, string, length));

	message_add_header(message, DATE_HEADER, signer->time);
	if (signer->session_token)
		message_add_header(message, TOKEN_HEADER, signer->session_token);
	message_add_header(message, "authorization", signer->authorization);
}

const char *
aws_session_token(const AwsSigner *signer)
{
	return signer->session_token;
}
