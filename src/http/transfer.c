/*
 * transfer.c
 *		Sets an easy handle up for one request.
 *
 * libcurl's callbacks must neither palloc nor ereport: an error would jump out
 * through libcurl's frames.
 */
#include "compat.h"

#include "common/hashfn.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "http/address.h"
#include "http/transfer.h"

static curl_socket_t
on_open_socket(void *argument, curlsocktype purpose, struct curl_sockaddr *address)
{
	Transfer *transfer = argument;

	if (transfer->proxied || address_allowed(&address->addr))
		return sockets_open(transfer->sockets, address);
	transfer->response.address_refused = true;
	return CURL_SOCKET_BAD;
}

/* A kept connection was allowed when it was opened, but the setting may have changed. */
static int
on_connected(void *argument, char *remote_ip, char *local_ip, int remote_port, int local_port)
{
	Transfer *transfer = argument;

	transfer->response.connected = transfer->proxied || address_text_allowed(remote_ip);
	transfer->response.address_refused = !transfer->response.connected;
	transfer->response.has_headers = false;
	return transfer->response.connected ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

#define set_option(name, value) \
	do \
	{ \
		CURLcode set = curl_easy_setopt(transfer->easy, CURLOPT_##name, value); \
\
		if (set != CURLE_OK) \
			return set; \
	} while (0)

static CURLcode
set_fixed_options(Transfer *transfer)
{
	set_option(PRIVATE, transfer);
	set_option(ERRORBUFFER, transfer->response.error);
	set_option(NOSIGNAL, 1L);
	set_option(OPENSOCKETFUNCTION, on_open_socket);
	set_option(OPENSOCKETDATA, transfer);
	set_option(CLOSESOCKETFUNCTION, sockets_close);
	set_option(CLOSESOCKETDATA, transfer->sockets);
	set_option(RESOLVER_START_FUNCTION, http_resolver_starts);
	set_option(RESOLVER_START_DATA, transfer->http);
	set_option(PREREQFUNCTION, on_connected);
	set_option(PREREQDATA, transfer);
	set_option(HEADERFUNCTION, reply_on_header);
	set_option(HEADERDATA, &transfer->response);
	set_option(WRITEFUNCTION, reply_on_body);
	set_option(WRITEDATA, &transfer->response);
	set_option(TCP_KEEPALIVE, 1L);

	/* An encrypted key with no password would crash libcurl 7.88, or prompt for one. */
	set_option(KEYPASSWD, "");

	/* Both of these keep libcurl from looking at the environment. */
	set_option(NOPROXY, "");
	set_option(PROXY, settings.proxy);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
	set_option(PROTOCOLS_STR, "http,https");
#else
	set_option(PROTOCOLS, (long) (CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
#if CURL_AT_LEAST_VERSION(7, 87, 0)
	/* Leaves a name look-up that hangs behind, instead of waiting for its thread. */
	set_option(QUICK_EXIT, 1L);
#endif
	return CURLE_OK;
}

#define PEM_BLOB(pem) (&(struct curl_blob){unconstify(char *, pem), strlen(pem), CURL_BLOB_COPY})

static CURLcode
set_tls_options(Transfer *transfer, const Endpoint *endpoint)
{
	/* Waits to learn whether a connection speaks HTTP/2 before opening more. */
	set_option(PIPEWAIT, 1L);

	/*
	 * A directory of certificates would stay trusted beside tls_ca.  And beside
	 * the system's bundle it adds nothing, but turns off libcurl's cache of that.
	 */
	if (endpoint->tls_ca || curl_version_info(CURLVERSION_NOW)->cainfo)
		set_option(CAPATH, NULL);
	if (endpoint->tls_ca)
	{
		set_option(CAINFO, NULL);
		set_option(CAINFO_BLOB, PEM_BLOB(endpoint->tls_ca));
	}
	if (endpoint->tls_cert && endpoint->tls_key)
	{
		set_option(SSLCERT_BLOB, PEM_BLOB(endpoint->tls_cert));
		set_option(SSLKEY_BLOB, PEM_BLOB(endpoint->tls_key));
	}
	return CURLE_OK;
}

/* Given as text, the URL would be parsed for each request, which is an eighth of libcurl's work. */
static CURLcode
set_url(Transfer *transfer, const char *url)
{
	set_option(URL, NULL);
	set_option(CURLU, NULL);
	curl_url_cleanup(transfer->url);
	transfer->url = curl_url();
	if (!transfer->url || curl_url_set(transfer->url, CURLUPART_URL, url, 0) != CURLUE_OK)
		return CURLE_URL_MALFORMAT;
	set_option(CURLU, transfer->url);
	return CURLE_OK;
}

/* Plain endpoints differ in a few options.  Anything else starts from a clean handle. */
static CURLcode
set_endpoint_options(Transfer *transfer, const Endpoint *endpoint)
{
	bool uses_tls = pg_strncasecmp(endpoint->url, "https", 5) == 0;
	uint64 proxy_hash = hash_bytes_extended((const unsigned char *) settings.proxy,
											(int) strlen(settings.proxy), 0);
	bool is_clean = transfer->endpoint_serial != 0 && transfer->proxy_hash == proxy_hash;
	CURLcode result = CURLE_OK;

	if (is_clean && transfer->endpoint_serial == endpoint->serial)
		return CURLE_OK;
	transfer->endpoint_serial = 0;
	if (!is_clean || uses_tls || transfer->uses_tls)
	{
		curl_easy_reset(transfer->easy);
		result = set_fixed_options(transfer);
	}
	if (result == CURLE_OK && uses_tls)
		result = set_tls_options(transfer, endpoint);
	if (result == CURLE_OK)
		result = set_url(transfer, endpoint->url);
	if (result != CURLE_OK)
		return result;

	/*
	 * Without a tunnel, a connection to the proxy would serve every receiver.  But tinyproxy reads
	 * only the first request on it, and passes the rest to the same receiver, whoever they are for.
	 */
	set_option(FORBID_REUSE, (long) (settings.proxy[0] != '\0' && !uses_tls));
	set_option(TIMEOUT_MS, (long) Max(Min(endpoint->timeout / 1000, PG_INT32_MAX), 1));
	transfer->endpoint_serial = endpoint->serial;
	transfer->proxy_hash = proxy_hash;
	transfer->proxied = settings.proxy[0] != '\0';
	transfer->uses_tls = uses_tls;
	return CURLE_OK;
}

/* libcurl only reads the list, so it can point into the message. */
static void
link_headers(Transfer *transfer, const Message *message)
{
	static char no_expect[] = "Expect:";
	int count = message->nheaders + 1;
	char *line = message->headers.data;

	transfer->headers =
		count <= FEW_HEADERS ?
			transfer->few_headers :
			MemoryContextAlloc(GetMemoryChunkContext(transfer), count * sizeof(struct curl_slist));
	for (int i = 0; i < message->nheaders; i++)
	{
		transfer->headers[i] = (struct curl_slist){line, &transfer->headers[i + 1]};
		line += strlen(line) + 1;
	}
	transfer->headers[message->nheaders] = (struct curl_slist){no_expect, NULL};

	/* libcurl looks through the list many times, and would not add the header to a short body. */
	if (message->body.len <= 1024)
		transfer->headers[message->nheaders - 1].next = NULL;
}

CURLcode
transfer_prepare(Transfer *transfer, const Endpoint *endpoint, const Message *message)
{
	CURLcode result = set_endpoint_options(transfer, endpoint);

	reply_expect(&transfer->response, transfer->easy);
	if (result != CURLE_OK)
		return result;
	link_headers(transfer, message);
	set_option(HTTPHEADER, transfer->headers);
	set_option(POSTFIELDSIZE_LARGE, (curl_off_t) message->body.len);
	set_option(POSTFIELDS, message->body.data);
	return CURLE_OK;
}

void
transfer_release(Transfer *transfer)
{
	if (transfer->headers && transfer->headers != transfer->few_headers)
		pfree(transfer->headers);
	transfer->headers = NULL;
}

void
transfer_destroy(Transfer *transfer)
{
	curl_easy_cleanup(transfer->easy);
	curl_url_cleanup(transfer->url);
}
