/*
 * endpoint.c
 *		Says which endpoints may share connections.
 */
#include "compat.h"

#include <openssl/evp.h>

#include "http/endpoint.h"

static EndpointKey
key_of(const StringInfoData *text)
{
	static EVP_MD *sha256;
	EndpointKey key;

	if (!sha256)
		sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
	if (!sha256 || !EVP_Digest(text->data, text->len, key.bytes, NULL, sha256, NULL))
		elog(ERROR, "could not compute SHA-256");
	return key;
}

void
endpoint_derive_keys(Endpoint *endpoint)
{
	const char *options[] = {endpoint->tls_ca, endpoint->tls_cert, endpoint->tls_key};
	const char *slashes = strstr(endpoint->url, "//");
	const char *authority = slashes ? slashes + 2 : endpoint->url;
	StringInfoData text;

	endpoint->uses_tls = pg_strncasecmp(endpoint->url, "https", 5) == 0;
	initStringInfo(&text);
	for (size_t i = 0; i < lengthof(options); i++)
	{
		appendStringInfoString(&text, options[i] ? options[i] : "none");
		appendStringInfoChar(&text, '\0');
	}
	endpoint->trust_key = key_of(&text);

	resetStringInfo(&text);
	appendBinaryStringInfo(&text, (char *) &endpoint->trust_key, sizeof(EndpointKey));
	appendBinaryStringInfo(&text, endpoint->url,
						   (int) (authority + strcspn(authority, "/?#") - endpoint->url));
	endpoint->host_key = key_of(&text);
	pfree(text.data);
}
