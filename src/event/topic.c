/*
 * topic.c
 *		What a topic is, and which patterns match it.
 */
#include "compat.h"

#include "mb/pg_wchar.h"

#include "base/input.h"
#include "event/topic.h"

/* Unicode's control characters (Cc) and its White_Space property. */
static inline bool
is_space_or_control(pg_wchar c)
{
	return c <= 0x20 || (c >= 0x7f && c <= 0xa0) || c == 0x1680 || (c >= 0x2000 && c <= 0x200a) ||
		   c == 0x2028 || c == 0x2029 || c == 0x202f || c == 0x205f || c == 0x3000;
}

static void
check_characters(const char *text, int length, bool is_pattern, const char *what)
{
	input_to_utf8(&text, &length, what);
	for (int i = 0; i < length; i += pg_utf_mblen((const unsigned char *) text + i))
	{
		pg_wchar c = utf8_to_unicode((const unsigned char *) text + i);

		if (is_space_or_control(c))
			input_refuse(errmsg("%s contains white space or a control character (U+%04X)", what, c),
						 errhint("Separate words with punctuation, as in \"order.placed\"."));
		if (c == '*' && !is_pattern)
			input_refuse(errmsg("%s contains \"*\"", what),
						 errhint("Only a subscriber's patterns can have a wildcard."));
	}
}

void
topic_check(const char *text, int length, bool is_pattern)
{
	const char *what = is_pattern ? "a pattern in topics" : "topic";

	if (length == 0)
		input_refuse(errmsg("%s is empty", what),
					 errhint("Name what happened, as in \"order.placed\"."));
	if (length > TOPIC_MAX_BYTES)
		input_error(is_pattern ? ERRCODE_INVALID_PARAMETER_VALUE : ERRCODE_PROGRAM_LIMIT_EXCEEDED,
					errmsg("%s is longer than %d bytes", what, TOPIC_MAX_BYTES),
					errhint("Put details in the entity or the payload."));

	/* Nearly every topic is plain ASCII, and needs no decoding. */
	for (int i = 0; i < length; i++)
	{
		unsigned char c = text[i];

		if (c <= ' ' || c >= 0x7f || c == '*')
		{
			check_characters(text, length, is_pattern, what);
			break;
		}
	}
}

/*
 * On a mismatch only the latest "*" takes one more character: whatever an earlier one could take,
 * the latest can take instead.  So the cost is at most the product of the lengths.
 *
 * Comparing bytes is sound because both sides start on a character's first byte, and no server
 * encoding has an ASCII byte inside a character.
 */
bool
topic_matches(const char *pattern, int pattern_length, const char *topic, int topic_length)
{
	int p = 0;
	int t = 0;
	int after_star = -1;
	int star_end = 0; /* where in the topic the latest "*" stops */

	while (t < topic_length)
	{
		if (p < pattern_length && pattern[p] == '*')
		{
			if (++p == pattern_length)
				return true;
			after_star = p;
			star_end = t;
		}
		else if (p < pattern_length && pattern[p] == topic[t])
			p++, t++;
		else if (after_star < 0)
			return false;
		else
		{
			star_end += IS_HIGHBIT_SET(topic[star_end]) ?
							pg_encoding_mblen(GetDatabaseEncoding(), topic + star_end) :
							1;
			p = after_star;
			t = star_end;
		}
	}
	while (p < pattern_length && pattern[p] == '*')
		p++;
	return p == pattern_length;
}

int
topic_prefix_length(const text *pattern)
{
	int size = VARSIZE_ANY_EXHDR(pattern);
	const char *star = memchr(VARDATA_ANY(pattern), '*', size);

	return star ? (int) (star - VARDATA_ANY(pattern)) : size;
}
