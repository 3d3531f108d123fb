/*
 * verify.c
 *		outbox_verify: checks a received request's signature and age.
 *
 * The headers and the body come from a stranger, so whatever is wrong with them gives false: never
 * an error, and never NULL, which "IF NOT outbox_verify(...)" would let through.
 */
#include "compat.h"

#include <openssl/crypto.h>

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/timestamp.h"

#include "base/input.h"
#include "base/log_redaction.h"
#include "http/signature.h"

/* How far a timestamp may be from now, in either direction, as in the reference libraries. */
#define TOLERANCE_SECONDS (5 * SECS_PER_MINUTE)

/* An SQL_ASCII database holds the bytes as they came. */
static void
restore_sent_bytes(const char **text, int *length)
{
	if (GetDatabaseEncoding() != PG_SQL_ASCII)
		input_to_utf8(text, length, "request");
}

static char *
value_text(const JsonbValue *value)
{
	const char *text;
	int length;

	if (value->type == jbvNumeric)
		return DatumGetCString(
			DirectFunctionCall1(numeric_out, NumericGetDatum(value->val.numeric)));
	if (value->type != jbvString)
		return NULL;

	text = value->val.string.val;
	length = value->val.string.len;
	input_trim(&text, &length);
	restore_sent_bytes(&text, &length);
	return pnstrdup(text, length);
}

/*
 * The header's value, in whatever letter case it is named.  NULL if it is missing, or is there
 * twice: the caller might then go on to trust the copy that was not checked.
 */
static char *
find_header(Jsonb *headers, const char *name)
{
	JsonbIterator *iterator = JsonbIteratorInit(&headers->root);
	JsonbIteratorToken token;
	JsonbValue item;
	int length = strlen(name);
	int copies = 0;
	char *value = NULL;

	while ((token = JsonbIteratorNext(&iterator, &item, true)) != WJB_DONE)
	{
		if (token != WJB_KEY || item.val.string.len != length ||
			pg_strncasecmp(item.val.string.val, name, length) != 0)
			continue;
		JsonbIteratorNext(&iterator, &item, true);
		value = value_text(&item);
		copies++;
	}
	return copies == 1 ? value : NULL;
}

static bool
is_recent(const char *timestamp)
{
	int64 now = timestamptz_to_time_t(GetCurrentTimestamp());
	int64 sent = strtoll(timestamp, NULL, 10);

	return timestamp[strspn(timestamp, "0123456789")] == '\0' && sent >= now - TOLERANCE_SECONDS &&
		   sent <= now + TOLERANCE_SECONDS;
}

/* The header lists a signature for each of the sender's secrets, with spaces between. */
static bool
lists_signature(const char *list, const StringInfoData *expected)
{
	bool found = false;

	while (*list != '\0')
	{
		size_t length = strcspn(list, " ");

		if (length == (size_t) expected->len)
			found |= CRYPTO_memcmp(list, expected->data, length) == 0;
		list += length;
		list += strspn(list, " ");
	}
	return found;
}

/* outbox_verify(secret text, headers jsonb, body text) */
PG_FUNCTION_INFO_V1(outbox_verify);
Datum
outbox_verify(PG_FUNCTION_ARGS)
{
	log_redaction_note_secrets();
	input_require(!PG_ARGISNULL(0), "secret", "Pass the secret that outbox_subscribe() returned.");

	Signer *signer = signer_create(text_to_cstring(PG_GETARG_TEXT_PP(0)));

	if (PG_ARGISNULL(1) || PG_ARGISNULL(2))
		PG_RETURN_BOOL(false);

	Jsonb *headers = PG_GETARG_JSONB_P(1);
	const char *id = find_header(headers, "webhook-id");
	const char *timestamp = find_header(headers, "webhook-timestamp");
	const char *signatures = find_header(headers, "webhook-signature");

	if (id == NULL || timestamp == NULL || signatures == NULL || !is_recent(timestamp))
		PG_RETURN_BOOL(false);

	const text *body = PG_GETARG_TEXT_PP(2);
	const char *bytes = VARDATA_ANY(body);
	int length = VARSIZE_ANY_EXHDR(body);
	StringInfoData expected;

	restore_sent_bytes(&bytes, &length);
	initStringInfo(&expected);
	signer_append(signer, id, timestamp, bytes, length, &expected);
	PG_RETURN_BOOL(lists_signature(signatures, &expected));
}
