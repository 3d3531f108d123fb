/*
 * json_text.c
 *		Reads JSON text in UTF-8, whatever the database's encoding.
 */
#include "compat.h"

#include "mb/pg_wchar.h"
#include "utils/fmgrprotos.h"

#include "destination/json_text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A quote ends the string unless an odd number of backslashes precede it. */
static inline const char *
skip_string(const char *at)
{
	for (;;)
	{
		const char *escapes = at = strchr(at + 1, '"');

		while (escapes[-1] == '\\')
			escapes--;
		if ((at - escapes) % 2 == 0)
			return at + 1;
	}
}

/* The value is a member's, so a comma or a closing brace follows it. */
static const char *
skip_value(const char *at)
{
	for (int depth = 0; depth > 0 || (*at != ',' && *at != '}');)
	{
		depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
		at = *at == '"' ? skip_string(at) : at + 1;
	}
	return at;
}

static const char *
skip_separator(const char *at)
{
	return at + 1 + (at[1] == ' ');
}

const char *
json_text_find_member(const char *object, JsonText name)
{
	const char *at = object + 1;

	Assert(object[0] == '{');
	while (*at == '"')
	{
		const char *colon = skip_string(at);

		if (colon - at == name.length && memcmp(at, name.data, name.length) == 0)
			return skip_separator(colon);
		at = skip_value(colon + 1);
		if (*at == ',')
			at = skip_separator(at);
	}
	return NULL;
}

JsonText
json_text_member_value(const char *start)
{
	return (JsonText){start, (int) (skip_value(start) - start)};
}

/* pg_any_to_server() would look the conversion up in the catalog, which needs a transaction. */
static char *
to_server_encoding(JsonText text)
{
	const unsigned char *at = (const unsigned char *) text.data;
	const unsigned char *end = at + text.length;
	StringInfoData out;

	pg_verify_mbstr(PG_UTF8, text.data, text.length, false);
	if (GetDatabaseEncoding() == PG_UTF8 || GetDatabaseEncoding() == PG_SQL_ASCII)
		return pnstrdup(text.data, text.length);

	initStringInfo(&out);
	for (; at < end; at += pg_utf_mblen(at))
	{
		unsigned char character[MAX_UNICODE_EQUIVALENT_STRING + 1];

		pg_unicode_to_server(utf8_to_unicode(at), character);
		appendStringInfoString(&out, (char *) character);
	}
	return out.data;
}

Jsonb *
json_text_parse(JsonText text)
{
	return DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(to_server_encoding(text))));
}

static Jsonb *
parse_or_null(JsonText text)
{
	MemoryContext caller = CurrentMemoryContext;
	Jsonb *volatile parsed = NULL;

	PG_TRY();
	{
		parsed = json_text_parse(text);
	}
	PG_CATCH();
	{
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION &&
			geterrcode() != ERRCODE_FEATURE_NOT_SUPPORTED)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		FlushErrorState();
	}
	PG_END_TRY();
	return parsed;
}

/* Whether this is an escape, as \u00e9 is, for a character that some database cannot hold. */
static bool
is_risky_escape(const char *text)
{
	if (text[0] != '\\' || text[1] != 'u' || strspn(text + 2, "0123456789abcdefABCDEF") < 4)
		return false;
	return strncmp(text + 2, "0000", 4) == 0 || strncmp(text + 2, "0080", 4) >= 0;
}

static JsonText
reduce_to_ascii(JsonText text)
{
	char *copy = memcpy(palloc0(text.length + 1), text.data, text.length);

	for (int i = 0; i < text.length; i++)
	{
		if (is_risky_escape(copy + i))
			memcpy(copy + i, "\\u003f", 6); /* NOLINT(bugprone-not-null-terminated-result) */
		if (IS_HIGHBIT_SET(copy[i]))
			copy[i] = '?';
		i += copy[i] == '\\';
	}
	return (JsonText){copy, text.length};
}

Jsonb *
json_text_parse_reply(const char *bytes, int length)
{
	int mark = sizeof(BYTE_ORDER_MARK) - 1;

	if (length == 0)
		return NULL;
	if (length < mark || memcmp(bytes, BYTE_ORDER_MARK, mark) != 0)
		mark = 0;

	JsonText text = {bytes + mark, length - mark};
	Jsonb *parsed = parse_or_null(text);

	return parsed ? parsed : parse_or_null(reduce_to_ascii(text));
}

JsonbValue *
jsonb_member(Jsonb *object, const char *name)
{
	if (!object || !JB_ROOT_IS_OBJECT(object))
		return NULL;

	JsonbValue *value = getKeyJsonValueFromContainer(&object->root, name, (int) strlen(name), NULL);

	return value && value->type != jbvNull ? value : NULL;
}
