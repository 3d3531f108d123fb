/*
 * placeholder.c
 *		One "{{...}}" of a template: its syntax, and the value that it has for an event.
 *
 *		{{ [json | base64 | sha256] PATH [?? PATH ...] }}
 *
 * Parsing an event into jsonb would take a third of the time of a whole request.  So a path that
 * only names members, as nearly all do, is followed in the event's text.
 */
#include "compat.h"

#include "mb/pg_wchar.h"
#include "parser/scansup.h"
#include "utils/fmgrprotos.h"

#include "base/input.h"
#include "destination/placeholder.h"
#include "event/json.h"
#include "http/encoding.h"
#include "http/fingerprint.h"
#include "routing/filter.h"

#define SYNTAX_HINT \
	"Write {{$.data.name}}, with json, base64 or sha256 before the path if wanted. For the text {{ itself, write {{\"{{\"}}."

typedef enum Function
{
	FUNCTION_JSON,
	FUNCTION_BASE64,
	FUNCTION_SHA256,
	FUNCTION_NONE,
} Function;

static const char *const function_names[FUNCTION_NONE] = {"json", "base64", "sha256"};
static const JsonText json_null = {"null", 4};

typedef struct Alternative
{
	JsonPath *path;
	bool only_names_members;
	List *names; /* if so, a JsonText for each */
} Alternative;

struct Placeholder
{
	Function function;
	List *alternatives; /* the first that is not null gives the value */
};

/* No path begins with a brace, so in "{{{$.id}}" the first is plain text. */
const char *
placeholder_find(const char *string)
{
	const char *start = strstr(string, "{{");

	while (start && start[2] == '{')
		start++;
	return start;
}

static Function
read_function(const char **at)
{
	while (scanner_isspace(**at))
		(*at)++;
	for (Function function = 0; function < FUNCTION_NONE; function++)
	{
		size_t length = strlen(function_names[function]);

		if (pg_strncasecmp(*at, function_names[function], length) == 0 &&
			(scanner_isspace((*at)[length]) || (*at)[length] == '$'))
		{
			*at += length;
			return function;
		}
	}
	return FUNCTION_NONE;
}

/* Finds the "??" or "}}" after a path.  A path's strings may hold either, and ".**{2}" a brace. */
static const char *
end_of_path(const char *at, const char *where)
{
	bool in_string = false;
	bool in_braces = false;

	for (; *at != '\0'; at++)
	{
		if (*at == '\\' && at[1] != '\0')
			at++;
		else if (*at == '"' || in_string)
			in_string ^= *at == '"';
		else if (*at == '{' || in_braces)
			in_braces = *at != '}';
		else if ((*at == '}' || *at == '?') && at[1] == *at)
			return at;
	}
	input_refuse(errmsg("%s has a placeholder that is not closed", where), errhint(SYNTAX_HINT));
}

static JsonPath *
parse_path(const char *text, const char *where)
{
	MemoryContext caller = CurrentMemoryContext;
	JsonPath *volatile path = NULL;

	PG_TRY();
	{
		path = DatumGetJsonPathP(DirectFunctionCall1(jsonpath_in, CStringGetDatum(text)));
	}
	PG_CATCH();
	{
		if (geterrcode() == ERRCODE_QUERY_CANCELED || geterrcode() == ERRCODE_OUT_OF_MEMORY)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);

		ErrorData *error = CopyErrorData();

		FlushErrorState();
		input_refuse(errmsg("%s has a placeholder that is not a valid jsonpath", where),
					 errdetail("The parser says: %s.", error->message), errhint(SYNTAX_HINT));
	}
	PG_END_TRY();
	filter_check(path, where);
	return path;
}

/* The name of a member, as the event's text has it. */
static JsonText *
quoted_name(JsonPathItem *item, const char *where)
{
	JsonText *name = palloc(sizeof(JsonText));
	StringInfoData quoted;

	name->data = jspGetString(item, &name->length);
	input_to_utf8(&name->data, &name->length, where);
	initStringInfo(&quoted);
	json_append_string(&quoted, name->data, name->length);
	*name = (JsonText){pnstrdup(quoted.data, quoted.len), quoted.len};
	pfree(quoted.data);
	return name;
}

static Alternative *
read_alternative(const char *text, const char *where)
{
	Alternative *alternative = palloc0(sizeof(Alternative));
	JsonPathItem item;
	JsonPathItem next;

	alternative->path = parse_path(text, where);
	jspInit(&item, alternative->path);
	if (item.type != jpiRoot)
		return alternative;
	for (; jspGetNext(&item, &next); item = next)
	{
		if (next.type != jpiKey)
			return alternative;
		alternative->names = lappend(alternative->names, quoted_name(&next, where));
	}
	alternative->only_names_members = true;
	return alternative;
}

Placeholder *
placeholder_read(const char **at, const char *where)
{
	Placeholder *placeholder = palloc0(sizeof(Placeholder));
	const char *end;

	*at += 2;
	placeholder->function = read_function(at);
	do
	{
		end = end_of_path(*at, where);
		placeholder->alternatives =
			lappend(placeholder->alternatives, read_alternative(pnstrdup(*at, end - *at), where));
		*at = end + 2;
	} while (*end == '?');
	return placeholder;
}

/* Returns false if only the executor can tell: lax mode looks into arrays, and strict fails. */
static bool
follow_names(const Alternative *alternative, JsonText *value)
{
	const char *at = value->data;
	ListCell *cell;

	foreach(cell, alternative->names)
	{
		if (*at == '[')
			return false;
		if (*at != '{' || !(at = json_text_find_member(at, *(JsonText *) lfirst(cell))))
		{
			*value = json_null;
			return (alternative->path->header & JSONPATH_LAX) != 0;
		}
	}
	if (alternative->names != NIL)
		*value = json_text_member_value(at);
	return true;
}

/* No item is null, one is itself, and several are an array. */
static JsonText
execute(JsonPath *path, Source *event)
{
	StringInfoData out;

	if (!event->parsed)
		event->parsed = json_text_parse(event->text);

	Jsonb *items = DatumGetJsonbP(DirectFunctionCall4(
		jsonb_path_query_array_tz, PointerGetDatum(event->parsed), PointerGetDatum(path),
		PointerGetDatum(filter_no_variables()), BoolGetDatum(false)));

	if (JB_ROOT_COUNT(items) == 0)
		return json_null;
	initStringInfo(&out);
	json_append_jsonb(&out, items);

	int bracket = JB_ROOT_COUNT(items) == 1;
	JsonText value = {out.data + bracket, out.len - 2 * bracket};

	input_to_utf8(&value.data, &value.length, "a value");
	return value;
}

static bool
is_null(JsonText value)
{
	return value.data[0] == 'n';
}

static JsonText
evaluate(const Placeholder *placeholder, Source *event)
{
	ListCell *cell;

	foreach(cell, placeholder->alternatives)
	{
		const Alternative *alternative = lfirst(cell);
		JsonText value = event->text;

		if (!alternative->only_names_members || !follow_names(alternative, &value))
			value = execute(alternative->path, event);
		if (!is_null(value))
			return value;
	}
	return json_null;
}

/* JSON text has no control characters, so only these two need an escape. */
static void
append_escaped(StringInfo out, JsonText value)
{
	static const bool needs_escape[256] = {['"'] = true, ['\\'] = true};
	char *end = json_extend(out, 2 * value.length);

	for (int i = 0; i < value.length; i++)
	{
		char c = value.data[i];

		*end = '\\';
		end += needs_escape[(unsigned char) c];
		*end++ = c;
	}
	out->len = (int) (end - out->data);
}

void
placeholder_append_text(const Placeholder *placeholder, Source *event, StringInfo out)
{
	JsonText value = evaluate(placeholder, event);

	if (placeholder->function == FUNCTION_BASE64)
		append_base64(out, value.data, value.length);
	else if (placeholder->function == FUNCTION_SHA256)
	{
		Fingerprint digest = fingerprint(value.data, value.length);

		append_hex(out, digest.bytes, sizeof(digest.bytes));
	}
	else if (placeholder->function == FUNCTION_NONE && value.data[0] == '"')
		json_append(out, value.data + 1, value.length - 2);
	else if (placeholder->function == FUNCTION_JSON || !is_null(value))
		append_escaped(out, value);
}

void
placeholder_append_value(const Placeholder *placeholder, Source *event, StringInfo out)
{
	if (placeholder->function == FUNCTION_NONE)
	{
		JsonText value = evaluate(placeholder, event);

		json_append(out, value.data, value.length);
		return;
	}
	json_append_literal(out, "\"");
	placeholder_append_text(placeholder, event, out);
	json_append_literal(out, "\"");
}
