/*
 * comparison.c
 *		Sorts the rows of before and after by entity, and emits their differences.
 */
#include "compat.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"

#include "capture/comparison.h"

/* The columns of what is sorted.  The first two are the sort's key. */
enum
{
	ENTITY,
	IS_AFTER,
	TOPIC,
	TENANT,
	PAYLOAD,
	NCOLUMNS
};

struct Comparison
{
	Tuplesortstate *sort;
	TupleTableSlot *input;
	TupleTableSlot *output;
	bool is_after; /* of the rows that are being added */
};

typedef struct SortedRow
{
	MemoryContext context; /* holds all of it */
	bool is_after;
	const char *topic;
	Image image;
} SortedRow;

Comparison *
comparison_begin(void)
{
	static const Oid types[NCOLUMNS] = {TEXTOID, INT4OID, TEXTOID, TEXTOID, JSONBOID};
	Comparison *comparison = palloc0(sizeof(Comparison));
	TupleDesc columns = CreateTemplateTupleDesc(NCOLUMNS);

	for (int i = 0; i < NCOLUMNS; i++)
		TupleDescInitEntry(columns, i + 1, NULL, types[i], -1, 0);
	comparison->input = MakeSingleTupleTableSlot(columns, &TTSOpsVirtual);
	comparison->output = MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple);
	comparison->sort = tuplesort_begin_heap(columns, 2, (AttrNumber[]){ENTITY + 1, IS_AFTER + 1},
											(Oid[]){TextLessOperator, Int4LessOperator},
											(Oid[]){C_COLLATION_OID, InvalidOid},
											(bool[]){false, false}, maintenance_work_mem, NULL, 0);
	return comparison;
}

static void
add_row(Capture *capture, TupleTableSlot *row, void *argument)
{
	Comparison *comparison = argument;
	TupleTableSlot *input = ExecClearTuple(comparison->input);
	Image *image = capture_image(capture, row);

	memset(input->tts_isnull, false, NCOLUMNS * sizeof(bool));
	input->tts_values[ENTITY] = PointerGetDatum(image->entity);
	input->tts_values[IS_AFTER] = Int32GetDatum(comparison->is_after);
	input->tts_values[TOPIC] = CStringGetTextDatum(capture->topic);
	input->tts_values[TENANT] = PointerGetDatum(image->tenant);
	input->tts_isnull[TENANT] = image->tenant == NULL;
	input->tts_values[PAYLOAD] = JsonbPGetDatum(image_payload(NULL, image));
	tuplesort_puttupleslot(comparison->sort, ExecStoreVirtualTuple(input));
}

void
comparison_add_before(Comparison *comparison, Capture *capture)
{
	comparison->is_after = false;
	capture_each_row(capture, add_row, comparison);
}

void
comparison_add_after(Comparison *comparison, Capture *capture)
{
	comparison->is_after = true;
	capture_each_row(capture, add_row, comparison);
}

/* Returns NULL after the last. */
static SortedRow *
next_row(Comparison *comparison)
{
	TupleTableSlot *output = comparison->output;

	CHECK_FOR_INTERRUPTS();
	if (!tuplesort_gettupleslot(comparison->sort, true, false, output, NULL))
		return NULL;

	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	SortedRow *row = palloc0(sizeof(SortedRow));

	slot_getallattrs(output);
	row->context = context;
	row->is_after = DatumGetInt32(output->tts_values[IS_AFTER]);
	row->topic = TextDatumGetCString(output->tts_values[TOPIC]);
	row->image.entity = DatumGetTextPCopy(output->tts_values[ENTITY]);
	if (!output->tts_isnull[TENANT])
		row->image.tenant = DatumGetTextPCopy(output->tts_values[TENANT]);
	image_read_payload(&row->image, DatumGetJsonbPCopy(output->tts_values[PAYLOAD]));
	MemoryContextSwitchTo(caller);
	return row;
}

/* Frees both, of which one may be NULL. */
static void
emit_difference(SortedRow *before, SortedRow *after)
{
	SortedRow *either = after != NULL ? after : before;
	MemoryContext caller = MemoryContextSwitchTo(either->context);
	Image *old = before != NULL ? &before->image : NULL;
	Image *new = after != NULL ? &after->image : NULL;

	if (old == NULL || new == NULL || image_differs(old, new))
		image_emit_change(either->topic, old, new);
	MemoryContextSwitchTo(caller);
	if (before != NULL)
		MemoryContextDelete(before->context);
	if (after != NULL)
		MemoryContextDelete(after->context);
}

void
comparison_end(Comparison *comparison)
{
	tuplesort_performsort(comparison->sort);
	for (SortedRow *row = next_row(comparison); row != NULL;)
	{
		SortedRow *next = next_row(comparison);

		if (row->is_after)
			emit_difference(NULL, row);
		else if (next == NULL || !next->is_after ||
				 !image_is_same_entity(&row->image, &next->image))
			emit_difference(row, NULL);
		else
		{
			emit_difference(row, next);
			next = next_row(comparison);
		}
		row = next;
	}
	tuplesort_end(comparison->sort);
}
