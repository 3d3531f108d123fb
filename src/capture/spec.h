/*
 * spec.h
 *		What is captured from a table, and how its trigger's arguments record that.
 */
#ifndef OUTBOX_CAPTURE_SPEC_H
#define OUTBOX_CAPTURE_SPEC_H

#include "nodes/pg_list.h"
#include "utils/rel.h"

typedef struct CaptureSpec
{
	const char *topic;
	bool all_columns;
	List *included; /* column names, when not all_columns */
	List *excluded; /* column names; these win */
} CaptureSpec;

extern CaptureSpec capture_spec_read(const Trigger *trigger);
extern List *capture_spec_arguments(const CaptureSpec *spec);
extern bool capture_spec_covers(const CaptureSpec *spec, const char *column);
extern bool capture_spec_rename(CaptureSpec *spec, char *old_name, char *new_name);

/* The primary key's column numbers, in key order.  Raises "error_code" if there is none. */
extern List *capture_key(Relation table, int error_code);

#endif
