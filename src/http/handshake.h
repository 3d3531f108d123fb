/*
 * handshake.h
 *		Our part in a TLS handshake: trust, resumption and the choice of protocol.
 */
#ifndef OUTBOX_HANDSHAKE_H
#define OUTBOX_HANDSHAKE_H

#include "base/clock.h"
#include "http/trust.h"

/* What is kept of one host from one handshake to the next. */
typedef struct TlsPeer
{
	Trust *trust;		  /* NULL if it is not an HTTPS host */
	SSL_SESSION *session; /* may be NULL */
	Instant verified_at;  /* when it last showed its certificate */
	const char *distrust; /* why the latest handshake refused its certificate, or NULL */
	bool may_need_http2;
} TlsPeer;

/* False if libcurl has another TLS library than ours.  It then does all of this in its own way. */
extern bool handshake_is_ours(void);

/* For CURLOPT_SSL_CTX_FUNCTION.  The peer must outlast the connection. */
extern bool handshake_prepare(TlsPeer *peer, SSL_CTX *context, bool offers_http2);
extern void handshake_forget(TlsPeer *peer);

#endif
