/*
 * json.c
 *		Writes jsonb as the very text that jsonb_out() gives, in a quarter of the
 *		time.  With batches, that is most of the relay's work.
 */
#include "compat.h"

#include "utils/fmgrprotos.h"
#include "utils/json.h"

#include "event/json.h"

/* For deeper nesting JsonbToCString() takes over: it is slower, but does not recurse. */
#define DEEPEST 64

static const bool needs_escape[256] = {[0 ... 0x1f] = true, ['"'] = true, ['\\'] = true};

/* Nearly every string needs no escape, so it is copied as it is checked. */
void
json_append_string(StringInfo out, const char *text, int length)
{
	char *end = json_extend(out, length + 2);
	bool any = false;

	end[0] = end[length + 1] = '"';
	for (int i = 0; i < length; i++)
	{
		end[i + 1] = text[i];
		any |= needs_escape[(unsigned char) text[i]];
	}
	if (unlikely(any))
	{
		char *copy = pnstrdup(text, length);

		out->len -= length + 2;
		escape_json(out, copy);
		pfree(copy);
	}
}

static void append_container(StringInfo out, JsonbContainer *container, int depth);

/* Appends the child whose data begins at offset, and returns where the next one's does. */
static inline uint32
append_child(StringInfo out, JEntry entry, char *data, uint32 offset, int depth)
{
	uint32 end = offset;

	JBE_ADVANCE_OFFSET(end, entry);
	if (JBE_ISSTRING(entry))
		json_append_string(out, data + offset, (int) (end - offset));
	else if (JBE_ISNUMERIC(entry))
	{
		char *digits = DatumGetCString(
			DirectFunctionCall1(numeric_out, PointerGetDatum(data + INTALIGN(offset))));

		json_append(out, digits, (int) strlen(digits));
		pfree(digits);
	}
	else if (JBE_ISCONTAINER(entry))
		append_container(out, (JsonbContainer *) (data + INTALIGN(offset)), depth + 1);
	else if (JBE_ISNULL(entry))
		json_append_literal(out, "null");
	else if (JBE_ISBOOL_TRUE(entry))
		json_append_literal(out, "true");
	else
		json_append_literal(out, "false");
	return end;
}

/* As utils/jsonb.h describes it, an object has all its keys first, and then all its values. */
static void
append_container(StringInfo out, JsonbContainer *container, int depth)
{
	bool is_object = JsonContainerIsObject(container);
	int count = (int) JsonContainerSize(container);
	int nkeys = is_object ? count : 0;
	char *data = (char *) &container->children[nkeys + count];
	uint32 key_offset = 0;
	uint32 offset = nkeys ? getJsonbOffset(container, nkeys) : 0;

	if (depth > DEEPEST)
	{
		JsonbToCString(out, container, 0);
		return;
	}
	if (JsonContainerIsScalar(container))
	{
		append_child(out, container->children[0], data, 0, depth);
		return;
	}

	json_append(out, is_object ? "{" : "[", 1);
	for (int i = 0; i < count; i++)
	{
		if (i > 0)
			json_append_literal(out, ", ");
		if (is_object)
		{
			key_offset = append_child(out, container->children[i], data, key_offset, depth);
			json_append_literal(out, ": ");
		}
		offset = append_child(out, container->children[nkeys + i], data, offset, depth);
	}
	json_append(out, is_object ? "}" : "]", 1);
}

void
json_append_jsonb(StringInfo out, Jsonb *value)
{
	append_container(out, &value->root, 0);
}
