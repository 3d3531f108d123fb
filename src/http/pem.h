/*
 * pem.h
 *		What a subscriber's certificates and key may be.  The checks raise 22023.
 */
#ifndef OUTBOX_PEM_H
#define OUTBOX_PEM_H

#include <openssl/x509.h>

typedef STACK_OF(X509) Certificates;

/* These two give NULL if there is none, or if any block is damaged. */
extern Certificates *pem_read_certificates(const char *pem);
extern EVP_PKEY *pem_read_key(const char *pem);

/* The text as it is stored: no indentation or blank lines, and "\n" after each line. */
extern char *pem_normalize(const char *pem, const char *what);

/* These take normalized text. */
extern void pem_check_authorities(const char *tls_ca);
extern void pem_check_identity(const char *tls_cert, const char *tls_key);

#endif
