/*
 * json.h
 *		Writes JSON text.  Unlike StringInfo's own functions, these leave no NUL
 *		at the end.
 */
#ifndef OUTBOX_JSON_H
#define OUTBOX_JSON_H

#include "lib/stringinfo.h"
#include "utils/jsonb.h"

extern void json_append_string(StringInfo out, const char *text, int length);
extern void json_append_jsonb(StringInfo out, Jsonb *value);

/* Makes the text longer, and returns the part that the caller is to fill. */
static inline char *
json_extend(StringInfo out, int length)
{
	if (unlikely(length >= out->maxlen - out->len))
		enlargeStringInfo(out, length);
	out->len += length;
	return out->data + out->len - length;
}

static inline void
json_append(StringInfo out, const char *json, int length)
{
	memcpy(json_extend(out, length), json, length);
}

#define json_append_literal(out, literal) json_append(out, literal, sizeof(literal) - 1)

#endif
