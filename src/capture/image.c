/*
 * image.c
 *		Makes payloads and events from rows that have been converted to JSON.
 *
 * No value may make the application's write fail.  So a payload is first tried as it is, which
 * nearly always works, and only if it would be refused is each field looked at.
 */
#include "compat.h"

#include "nodes/pg_list.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/settings.h"
#include "capture/image.h"
#include "capture/value.h"
#include "emit/emit.h"
#include "emit/payload.h"
#include "event/event_id.h"
#include "event/topic.h"

/* The fields of one name in the old and the new row, and the length of their text. */
typedef struct Column
{
	const char *name;
	int64 size;
} Column;

static bool
is_same_text(const text *a, const text *b)
{
	if (a == NULL || b == NULL)
		return a == b;
	return VARSIZE_ANY_EXHDR(a) == VARSIZE_ANY_EXHDR(b) &&
		   memcmp(VARDATA_ANY(a), VARDATA_ANY(b), VARSIZE_ANY_EXHDR(a)) == 0;
}

bool
image_is_same_entity(const Image *a, const Image *b)
{
	return is_same_text(a->entity, b->entity);
}

bool
image_is_same_row(const Image *a, const Image *b)
{
	return image_is_same_entity(a, b) && is_same_text(a->tenant, b->tenant);
}

static Field *
find_field(const Image *image, const char *name)
{
	for (int i = 0; image != NULL && i < image->nfields; i++)
		if (strcmp(image->fields[i].name, name) == 0)
			return &image->fields[i];
	return NULL;
}

static char *
json_text(JsonbValue *value)
{
	Jsonb *document = JsonbValueToJsonb(value);

	return JsonbToCString(NULL, &document->root, (int) VARSIZE(document));
}

static bool
has_news(const Image *before, const Image *after)
{
	for (int i = 0; i < after->nfields; i++)
	{
		Field *is = &after->fields[i];
		Field *was = find_field(before, is->name);

		if (is->is_omitted || (was != NULL && was->is_omitted))
			return true;
		if (was == NULL ? is->value.type != jbvNull :
						  !is_same_text((text *) JsonbValueToJsonb(&was->value),
										(text *) JsonbValueToJsonb(&is->value)))
			return true;
	}
	return false;
}

bool
image_differs(const Image *a, const Image *b)
{
	return !image_is_same_row(a, b) || has_news(a, b) || has_news(b, a);
}

static void
push_key(JsonbParseState **state, const char *name)
{
	JsonbValue key = json_string(name);

	pushJsonbValue(state, WJB_KEY, &key);
}

static void
push_row(JsonbParseState **state, const char *name, const Image *image)
{
	push_key(state, name);
	if (image == NULL)
	{
		pushJsonbValue(state, WJB_VALUE, &(JsonbValue){.type = jbvNull});
		return;
	}
	pushJsonbValue(state, WJB_BEGIN_OBJECT, NULL);
	for (int i = 0; i < image->nfields; i++)
	{
		if (image->fields[i].is_omitted)
			continue;
		push_key(state, image->fields[i].name);
		pushJsonbValue(state, WJB_VALUE, &image->fields[i].value);
	}
	pushJsonbValue(state, WJB_END_OBJECT, NULL);
}

/* A column that is left out of one row is left out of both. */
static void
omit(Image *before, Image *after, const char *name)
{
	Field *fields[] = {find_field(before, name), find_field(after, name)};

	for (int i = 0; i < 2; i++)
		if (fields[i] != NULL)
			fields[i]->is_omitted = true;
}

/* The names of the columns that either row leaves out, each once. */
static List *
list_omitted(Image *before, Image *after)
{
	List *names = NIL;

	for (int i = 0; before != NULL && i < before->nfields; i++)
		if (before->fields[i].is_omitted && find_field(after, before->fields[i].name) == NULL)
			names = lappend(names, unconstify(char *, before->fields[i].name));
		else if (before->fields[i].is_omitted)
			omit(before, after, before->fields[i].name);
	for (int i = 0; after != NULL && i < after->nfields; i++)
	{
		if (!after->fields[i].is_omitted)
			continue;
		omit(before, after, after->fields[i].name);
		names = lappend(names, unconstify(char *, after->fields[i].name));
	}
	return names;
}

static Jsonb *
build(Image *before, Image *after)
{
	List *omitted = list_omitted(before, after);
	JsonbParseState *state = NULL;
	ListCell *cell;

	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	push_row(&state, "new", after);
	push_row(&state, "old", before);
	if (omitted != NIL)
	{
		push_key(&state, "omitted");
		pushJsonbValue(&state, WJB_BEGIN_ARRAY, NULL);
		foreach(cell, omitted)
		{
			JsonbValue name = json_string(lfirst(cell));

			pushJsonbValue(&state, WJB_ELEM, &name);
		}
		pushJsonbValue(&state, WJB_END_ARRAY, NULL);
	}
	return JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
}

/*
 * Returns NULL, and the error's code, if the payload is too large or too deep, or has text with no
 * UTF-8 form.  This only computes, so there is nothing for a subtransaction to clean up.
 */
static Jsonb *
try_build(Image *before, Image *after, int *refusal)
{
	MemoryContext caller = CurrentMemoryContext;
	Jsonb *volatile payload = NULL;

	PG_TRY();
	{
		payload = build(before, after);
		payload_check(payload);
	}
	PG_CATCH();
	{
		*refusal = geterrcode();
		if (*refusal != ERRCODE_PROGRAM_LIMIT_EXCEEDED &&
			*refusal != ERRCODE_STATEMENT_TOO_COMPLEX &&
			*refusal != ERRCODE_INVALID_PARAMETER_VALUE)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		FlushErrorState();
		payload = NULL;
	}
	PG_END_TRY();
	return payload;
}

/* Makes the field fit to be sent by itself, and returns the length of its text. */
static int64
mend_field(Field *field)
{
	Image alone = {.nfields = 1, .fields = field};
	JsonbValue *value = &field->value;
	int refusal = 0;

	if (field->is_omitted)
		return 0;
	if (try_build(NULL, &alone, &refusal) == NULL && refusal != ERRCODE_PROGRAM_LIMIT_EXCEEDED)
	{
		*value = json_string(text_made_sendable(
			value->type == jbvString ? pnstrdup(value->val.string.val, value->val.string.len) :
									   json_text(value)));
		refusal = 0;
		try_build(NULL, &alone, &refusal);
	}
	field->is_omitted = refusal != 0;
	return field->is_omitted ? 0 : (int64) strlen(json_text(value));
}

static int
larger_first(const void *a, const void *b)
{
	return pg_cmp_s64(((const Column *) b)->size, ((const Column *) a)->size);
}

/* Mends every field, and returns the columns, largest first. */
static Column *
mend_columns(Image *before, Image *after, int *count)
{
	Column *columns =
		palloc(((before ? before->nfields : 0) + (after ? after->nfields : 0)) * sizeof(Column));

	*count = 0;
	for (int i = 0; after != NULL && i < after->nfields; i++)
	{
		Field *was = find_field(before, after->fields[i].name);

		columns[(*count)++] = (Column){after->fields[i].name,
									   mend_field(&after->fields[i]) + (was ? mend_field(was) : 0)};
	}
	for (int i = 0; before != NULL && i < before->nfields; i++)
		if (find_field(after, before->fields[i].name) == NULL)
			columns[(*count)++] = (Column){before->fields[i].name, mend_field(&before->fields[i])};
	qsort(columns, *count, sizeof(Column), larger_first);
	return columns;
}

Jsonb *
image_payload(Image *before, Image *after)
{
	int refusal;
	Jsonb *payload = try_build(before, after, &refusal);

	if (likely(payload != NULL))
		return payload;

	int count;
	Column *columns = mend_columns(before, after, &count);
	int64 size = 0;

	for (int i = 0; i < count; i++)
		size += columns[i].size;
	for (int i = 0; i < count; i++)
	{
		/* The sizes count a space after each comma and colon, which at most doubles them. */
		if (size / 2 <= settings.max_payload_size && (payload = try_build(before, after, &refusal)))
			return payload;
		omit(before, after, columns[i].name);
		size -= columns[i].size;
	}
	return build(before, after);
}

static JsonbContainer *
find_member(Jsonb *payload, const char *name)
{
	JsonbValue *member = getKeyJsonValueFromContainer(&payload->root, name, strlen(name), NULL);

	return member != NULL ? member->val.binary.data : NULL;
}

void
image_read_payload(Image *image, Jsonb *payload)
{
	JsonbContainer *row = find_member(payload, "new");
	JsonbContainer *omitted = find_member(payload, "omitted");
	int nomitted = omitted != NULL ? (int) JsonContainerSize(omitted) : 0;
	JsonbIterator *iterator = JsonbIteratorInit(row);
	JsonbValue name;

	image->nfields = (int) JsonContainerSize(row) + nomitted;
	image->fields = palloc0(image->nfields * sizeof(Field));
	JsonbIteratorNext(&iterator, &name, true);
	for (int i = 0; i < image->nfields; i++)
	{
		Field *field = &image->fields[i];

		field->is_omitted = i < nomitted;
		if (field->is_omitted)
			name = *getIthJsonbValueFromContainer(omitted, i);
		else
		{
			JsonbIteratorNext(&iterator, &name, true);
			JsonbIteratorNext(&iterator, &field->value, true);
		}
		field->name = pnstrdup(name.val.string.val, name.val.string.len);
	}
}

void
image_emit(const char *topic, const char *verb, const Image *about, Jsonb *payload, int64 addressee)
{
	Emission event = {.topic = cstring_to_text(psprintf("%s.%s", topic, verb)),
					  .entity = about->entity,
					  .payload = payload,
					  .tenant = about->tenant,
					  .addressee = addressee};
	TimestampTz now = GetCurrentTimestamp();
	pg_uuid_t id;

	/* The rest was made to fit.  The topic may be from a trigger that was written by hand. */
	topic_check(VARDATA(event.topic), (int) VARSIZE(event.topic) - VARHDRSZ, false);
	event_id_make(&id, now);
	emit_checked_event(&event, &id, now);
}

void
image_emit_change(const char *topic, Image *before, Image *after)
{
	if (before != NULL && after != NULL && image_is_same_row(before, after))
	{
		image_emit(topic, "updated", after, image_payload(before, after), 0);
		return;
	}
	if (before != NULL)
		image_emit(topic, "deleted", before, image_payload(before, NULL), 0);
	if (after != NULL)
		image_emit(topic, "inserted", after, image_payload(NULL, after), 0);
}
