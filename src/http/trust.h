/*
 * trust.h
 *		Authorities and client certificates, parsed once for all who share them.
 */
#ifndef OUTBOX_TRUST_H
#define OUTBOX_TRUST_H

#include <openssl/ssl.h>

#include "http/endpoint.h"

typedef struct Trust Trust;

extern Trust *trust_acquire(const Endpoint *endpoint);
extern void trust_release(Trust *trust);

/* Makes a connection trust these authorities and no others.  Raises no error. */
extern bool trust_apply(const Trust *trust, SSL_CTX *context);

#endif
