/*
 * fingerprint.c
 *		A SHA-256, to stand for a long text.
 */
#include "compat.h"

#include <openssl/evp.h>

#include "http/fingerprint.h"

/* SHA256() finds the algorithm and makes a context each time, which takes longer than hashing. */
Fingerprint
fingerprint(const char *text, size_t length)
{
	static EVP_MD *sha256;
	static EVP_MD_CTX *context;
	Fingerprint result;

	if (sha256 == NULL)
		sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
	if (context == NULL)
		context = EVP_MD_CTX_new();
	if (sha256 == NULL || context == NULL || !EVP_DigestInit_ex2(context, sha256, NULL) ||
		!EVP_DigestUpdate(context, text, length) ||
		!EVP_DigestFinal_ex(context, result.bytes, NULL))
		elog(ERROR, "could not compute SHA-256");
	return result;
}
