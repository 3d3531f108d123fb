/*
 * trust.c
 *		libcurl would parse the certificates again for each connection, which takes longer
 *		than the handshake.  And its versions differ in what stays trusted beside tls_ca.
 */
#include "compat.h"

#include <curl/curl.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "utils/hsearch.h"

#include "base/clock.h"
#include "http/pem.h"
#include "http/trust.h"

#define SYSTEM_STORE_LIFE SECONDS(SECS_PER_DAY)

struct Trust
{
	Fingerprint key;
	int users;
	bool is_damaged;
	X509_STORE *authorities; /* NULL for the system's */
	Certificates *chain;	 /* the client's own certificate first; may be NULL */
	EVP_PKEY *private_key;
};

static HTAB *trusts;

/* Any of the certificates may end a chain, be it a root or not. */
static X509_STORE *
new_store(void)
{
	X509_STORE *store = X509_STORE_new();

	if (store)
		X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN | X509_V_FLAG_TRUSTED_FIRST);
	return store;
}

/* The authorities that libcurl was built to use. */
static X509_STORE *
system_store(void)
{
	static X509_STORE *store;
	static Instant loaded_at;

	if (store && loaded_at > clock_now() - SYSTEM_STORE_LIFE)
		return store;

	const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);

	X509_STORE_free(store);
	store = new_store();
	loaded_at = clock_now();
	if (store && !(curl->cainfo && X509_STORE_load_file(store, curl->cainfo)) &&
		!(curl->capath && X509_STORE_load_path(store, curl->capath)))
		X509_STORE_set_default_paths(store);
	ERR_clear_error();
	return store;
}

static X509_STORE *
read_authorities(const char *pem)
{
	Certificates *certificates = pem_read_certificates(pem);
	X509_STORE *store = certificates ? new_store() : NULL;

	for (int i = 0; store && i < sk_X509_num(certificates); i++)
		X509_STORE_add_cert(store, sk_X509_value(certificates, i));
	sk_X509_pop_free(certificates, X509_free);
	return store;
}

Trust *
trust_acquire(const Endpoint *endpoint)
{
	HASHCTL table = {.keysize = sizeof(Fingerprint), .entrysize = sizeof(Trust)};
	bool found;

	if (!trusts)
		trusts = hash_create("outbox trusts", 16, &table, HASH_ELEM | HASH_BLOBS);

	Trust *trust = hash_search(trusts, &endpoint->trust_key, HASH_ENTER, &found);

	if (found)
	{
		trust->users++;
		return trust;
	}

	*trust = (Trust){.key = endpoint->trust_key, .users = 1};
	if (endpoint->tls_ca)
	{
		trust->authorities = read_authorities(endpoint->tls_ca);
		trust->is_damaged = !trust->authorities;
	}
	if (endpoint->tls_cert && endpoint->tls_key)
	{
		trust->chain = pem_read_certificates(endpoint->tls_cert);
		trust->private_key = pem_read_key(endpoint->tls_key);
		trust->is_damaged |= !trust->chain || !trust->private_key;
	}
	return trust;
}

void
trust_release(Trust *trust)
{
	if (--trust->users > 0)
		return;
	X509_STORE_free(trust->authorities);
	sk_X509_pop_free(trust->chain, X509_free);
	EVP_PKEY_free(trust->private_key);
	hash_search(trusts, &trust->key, HASH_REMOVE, NULL);
}

static bool
apply_identity(const Trust *trust, SSL_CTX *context)
{
	bool applied = SSL_CTX_use_certificate(context, sk_X509_value(trust->chain, 0)) &&
				   SSL_CTX_use_PrivateKey(context, trust->private_key);

	for (int i = 1; applied && i < sk_X509_num(trust->chain); i++)
		applied = SSL_CTX_add1_chain_cert(context, sk_X509_value(trust->chain, i));
	return applied;
}

/* The store for verifying takes precedence over whatever libcurl loads. */
bool
trust_apply(const Trust *trust, SSL_CTX *context)
{
	if (trust->is_damaged)
		return false;

	X509_STORE *store = trust->authorities ? trust->authorities : system_store();

	return store && SSL_CTX_set1_verify_cert_store(context, store) &&
		   (!trust->chain || apply_identity(trust, context));
}
