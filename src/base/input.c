/*
 * input.c
 *		Nulls, white space and encodings in what users pass.
 */
#include "compat.h"

#include "mb/pg_wchar.h"
#include "parser/scansup.h"

#include "base/input.h"

void
input_require(bool given, const char *what, const char *hint)
{
	if (unlikely(!given))
		input_error(ERRCODE_NULL_VALUE_NOT_ALLOWED, errmsg("%s must not be null", what),
					errhint("%s", hint));
}

void
input_trim(const char **text, int *length)
{
	while (*length > 0 && scanner_isspace(**text))
		(*text)++, (*length)--;
	while (*length > 0 && scanner_isspace((*text)[*length - 1]))
		(*length)--;
}

/* Returns text itself if that is UTF-8 already, and otherwise a new string. */
static char *
convert(const char *text, int length, const char *what)
{
	MemoryContext caller = CurrentMemoryContext;
	char *volatile converted = NULL;

	PG_TRY();
	{
		converted = pg_server_to_any(text, length, PG_UTF8);
	}
	PG_CATCH();
	{
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();

		/* The server's own error would quote the bytes. */
		MemoryContextSwitchTo(caller);
		FlushErrorState();
		input_refuse(errmsg("%s does not convert to UTF-8", what),
					 errdetail("The database's encoding is %s.", GetDatabaseEncodingName()),
					 errhint("Requests are sent in UTF-8. In an SQL_ASCII database, text must be "
							 "UTF-8 already."));
	}
	PG_END_TRY();
	return converted;
}

/* Points *text and *length at the UTF-8 form, which may have no NUL at its end. */
void
input_to_utf8(const char **text, int *length, const char *what)
{
	const char *converted = convert(*text, *length, what);

	if (converted != *text)
	{
		*text = converted;
		*length = (int) strlen(converted);
	}
}

void
input_check_utf8(const char *text, int length, const char *what)
{
	if (GetDatabaseEncoding() == PG_UTF8)
		return;

	char *converted = convert(text, length, what);

	if (converted != text)
		pfree(converted);
}
