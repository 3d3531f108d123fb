/*
 * trigger.c
 *		outbox.capture(): emits an event for each changed row of a captured table.
 *
 * The server checks EXECUTE on a trigger function when the trigger is created, not when it fires.
 * So only a role with "emit" can set a capture up, and the table's writers need nothing.
 *
 * An UPDATE that moves a row to another partition arrives here as a delete and an insert.  That is
 * right, since the partition key is part of the primary key.
 */
#include "compat.h"

#include "commands/trigger.h"
#include "executor/tuptable.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/datum.h"

#include "capture/spec.h"
#include "capture/value.h"
#include "emit/emit.h"

/* Made once a statement, during which the table cannot be altered. */
typedef struct Capture
{
	const char *topic;
	List *columns;								 /* the numbers of the captured columns */
	List *key;									 /* and of the primary key's */
	Converter converters[FLEXIBLE_ARRAY_MEMBER]; /* by column number, from 0 */
} Capture;

static Capture *
plan_capture(const TriggerData *trigger, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	TupleDesc descriptor = RelationGetDescr(trigger->tg_relation);
	CaptureSpec spec = capture_spec_read(trigger->tg_trigger);
	Capture *capture =
		palloc0(offsetof(Capture, converters) + descriptor->natts * sizeof(Converter));

	capture->topic = spec.topic;
	capture->key = capture_key(trigger->tg_relation, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE);
	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(descriptor, i);

		capture->converters[i].type = column->atttypid;
		capture->converters[i].context = context;

		/* A trigger sees a virtual column as null, whatever its value. */
		if (!column->attisdropped && column->attgenerated != ATTRIBUTE_GENERATED_VIRTUAL &&
			capture_spec_covers(&spec, NameStr(column->attname)))
			capture->columns = lappend_int(capture->columns, column->attnum);
	}
	MemoryContextSwitchTo(caller);
	return capture;
}

/* Compares stored bytes: not every type has "=", and where it does, 1.0 equals 1.00. */
static bool
any_differs(const List *columns, TupleTableSlot *old, TupleTableSlot *new)
{
	ListCell *cell;

	foreach(cell, columns)
	{
		int i = lfirst_int(cell) - 1;
		Form_pg_attribute column = TupleDescAttr(new->tts_tupleDescriptor, i);
		Datum a = old->tts_values[i];
		Datum b = new->tts_values[i];

		if (old->tts_isnull[i] != new->tts_isnull[i])
			return true;

		/* datumIsEqual() comes first, to avoid detoasting a value that the update left alone. */
		if (!new->tts_isnull[i] && !datumIsEqual(a, b, column->attbyval, column->attlen) &&
			!datum_image_eq(a, b, column->attbyval, column->attlen))
			return true;
	}
	return false;
}

/* Quotes as the text of a row value does. */
static void
append_key_part(StringInfo entity, const char *part)
{
	bool quoted = part[0] == '\0' || strpbrk(part, "\"\\(), \t\n\r\v\f") != NULL;

	if (quoted)
		appendStringInfoChar(entity, '"');
	for (; *part != '\0'; part++)
	{
		if (*part == '"' || *part == '\\')
			appendStringInfoChar(entity, *part);
		appendStringInfoChar(entity, *part);
	}
	if (quoted)
		appendStringInfoChar(entity, '"');
}

/* A long key must not fail the write, so its end is replaced by a hash of the whole key. */
static void
shorten(StringInfo entity)
{
	Datum whole = PointerGetDatum(cstring_to_text_with_len(entity->data, entity->len));
	bytea *digest = DatumGetByteaPP(DirectFunctionCall1(sha256_bytea, whole));
	int size = VARSIZE_ANY_EXHDR(digest);

	entity->len = pg_mbcliplen(entity->data, entity->len, ENTITY_MAX_BYTES - 1 - 2 * size);
	appendStringInfoChar(entity, '#');
	entity->len += hex_encode(VARDATA_ANY(digest), size, entity->data + entity->len);
}

/* TOPIC:7, or TOPIC:(7,"a b") for a key of several columns. */
static text *
make_entity(Capture *capture, Conversion *conversion, TupleTableSlot *row)
{
	bool composite = list_length(capture->key) > 1;
	StringInfoData entity;
	ListCell *cell;

	initStringInfo(&entity);
	appendStringInfoString(&entity, capture->topic);
	appendStringInfoChar(&entity, ':');
	foreach(cell, capture->key)
	{
		int i = lfirst_int(cell) - 1;
		char *part = row->tts_isnull[i] ?
						 "" :
						 convert_to_text(conversion, &capture->converters[i], row->tts_values[i]);

		if (composite)
		{
			appendStringInfoChar(&entity, foreach_current_index(cell) == 0 ? '(' : ',');
			append_key_part(&entity, part);
		}
		else
			appendStringInfoString(&entity, part);
	}
	if (composite)
		appendStringInfoChar(&entity, ')');
	if (entity.len > ENTITY_MAX_BYTES)
		shorten(&entity);
	return cstring_to_text_with_len(entity.data, entity.len);
}

static void
push_key(JsonbParseState **state, char *name)
{
	JsonbValue key = {.type = jbvString, .val.string = {.len = strlen(name), .val = name}};

	pushJsonbValue(state, WJB_KEY, &key);
}

static void
push_row(JsonbParseState **state, Capture *capture, Conversion *conversion, TupleTableSlot *row)
{
	JsonbValue null = {.type = jbvNull};
	ListCell *cell;

	if (row == NULL)
	{
		pushJsonbValue(state, WJB_VALUE, &null);
		return;
	}
	pushJsonbValue(state, WJB_BEGIN_OBJECT, NULL);
	foreach(cell, capture->columns)
	{
		int i = lfirst_int(cell) - 1;
		JsonbValue value = null;

		if (!row->tts_isnull[i])
			convert_to_json(conversion, &capture->converters[i], row->tts_values[i], &value);
		push_key(state, NameStr(TupleDescAttr(row->tts_tupleDescriptor, i)->attname));
		pushJsonbValue(state, WJB_VALUE, &value);
	}
	pushJsonbValue(state, WJB_END_OBJECT, NULL);
}

/* One of the rows may be NULL. */
static void
emit_change(Capture *capture, TupleTableSlot *old, TupleTableSlot *new)
{
	const char *verb = old == NULL ? "inserted" : new == NULL ? "deleted" : "updated";
	Conversion conversion = {0};
	JsonbParseState *state = NULL;
	Emission event = {0};
	pg_uuid_t id;

	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	push_key(&state, "new");
	push_row(&state, capture, &conversion, new);
	push_key(&state, "old");
	push_row(&state, capture, &conversion, old);
	event.payload = JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
	event.entity = make_entity(capture, &conversion, new != NULL ? new : old);
	event.topic = cstring_to_text(psprintf("%s.%s", capture->topic, verb));
	conversion_end(&conversion);

	emit_event(&event, &id);
}

/* outbox.capture(), AFTER INSERT OR UPDATE OR DELETE FOR EACH ROW */
PG_FUNCTION_INFO_V1(outbox_capture_trigger);
Datum
outbox_capture_trigger(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	Capture *capture;
	TupleTableSlot *row;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_AFTER(trigger->tg_event) ||
		!TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("outbox.capture() must fire after a change, for each row"),
				errhint("Let outbox_capture() create the trigger."));

	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = plan_capture(trigger, fcinfo->flinfo->fn_mcxt);
	capture = fcinfo->flinfo->fn_extra;

	row = trigger->tg_trigslot;
	slot_getallattrs(row);
	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
		emit_change(capture, NULL, row);
	else if (TRIGGER_FIRED_BY_DELETE(trigger->tg_event))
		emit_change(capture, row, NULL);
	else
	{
		TupleTableSlot *new = trigger->tg_newslot;

		slot_getallattrs(new);
		if (any_differs(capture->key, row, new))
		{
			emit_change(capture, row, NULL);
			emit_change(capture, NULL, new);
		}
		else if (any_differs(capture->columns, row, new))
			emit_change(capture, row, new);
	}
	return PointerGetDatum(NULL);
}
