/*
 * spec.c
 *		What is captured from a table, and how its trigger's arguments record that.
 *
 * The arguments are the topic and then any of "*" (all columns), "+name" (this one) and "-name"
 * (never this one).  Kept on the trigger, they are dumped with the table, reach its partitions and
 * go when it is dropped.  They hold names because column numbers differ between partitions and
 * change in a restore; rename.c keeps the names current.
 */
#include "compat.h"

#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_index.h"
#include "commands/trigger.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "capture/spec.h"

CaptureSpec
capture_spec_read(const Trigger *trigger)
{
	CaptureSpec spec = {0};
	bool valid = trigger->tgnargs > 0;

	for (int i = 0; i < trigger->tgnargs; i++)
	{
		char *argument = trigger->tgargs[i];

		if (i == 0)
			spec.topic = argument;
		else if (strcmp(argument, "*") == 0)
			spec.all_columns = true;
		else if (argument[0] == '+')
			spec.included = lappend(spec.included, argument + 1);
		else if (argument[0] == '-')
			spec.excluded = lappend(spec.excluded, argument + 1);
		else
			valid = false;
	}
	if (!valid)
		ereport(
			ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			errmsg("trigger \"%s\" has the wrong arguments for outbox.capture()", trigger->tgname),
			errhint("Let outbox_capture() create the trigger."));
	return spec;
}

List *
capture_spec_arguments(const CaptureSpec *spec)
{
	List *arguments = list_make1(pstrdup(spec->topic));
	ListCell *cell;

	if (spec->all_columns)
		arguments = lappend(arguments, pstrdup("*"));
	foreach(cell, spec->included)
		arguments = lappend(arguments, psprintf("+%s", (char *) lfirst(cell)));
	foreach(cell, spec->excluded)
		arguments = lappend(arguments, psprintf("-%s", (char *) lfirst(cell)));
	return arguments;
}

static bool
lists(const List *names, const char *name)
{
	ListCell *cell;

	foreach(cell, names)
		if (strcmp(lfirst(cell), name) == 0)
			return true;
	return false;
}

bool
capture_spec_covers(const CaptureSpec *spec, const char *column)
{
	return (spec->all_columns || lists(spec->included, column)) && !lists(spec->excluded, column);
}

/*
 * Returns whether the spec changed.  A name that was once excluded stays so: a migration that
 * renames "password" and adds a new "password" means to publish neither.
 */
bool
capture_spec_rename(CaptureSpec *spec, char *old_name, char *new_name)
{
	bool changed = false;
	ListCell *cell;

	foreach(cell, spec->included)
	{
		if (strcmp(lfirst(cell), old_name) == 0)
		{
			lfirst(cell) = new_name;
			changed = true;
		}
	}
	if (lists(spec->excluded, old_name) && !lists(spec->excluded, new_name))
	{
		spec->excluded = lappend(spec->excluded, new_name);
		changed = true;
	}
	return changed;
}

/* The relation cache knows the primary key too, but not a deferrable one. */
static List *
own_key(Relation table)
{
	List *key = NIL;
	ListCell *cell;

	foreach(cell, RelationGetIndexList(table))
	{
		HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		Form_pg_index index;

		if (!HeapTupleIsValid(tuple))
			continue;
		index = (Form_pg_index) GETSTRUCT(tuple);
		for (int i = 0; index->indisprimary && i < index->indnkeyatts; i++)
			key = lappend_int(key, index->indkey.values[i]);
		ReleaseSysCache(tuple);
		if (key != NIL)
			break;
	}
	return key;
}

/* An attached partition can serve its parent's primary key with a mere unique constraint. */
static List *
inherited_key(Relation partition)
{
	List *key = NIL;
	ListCell *ancestor;

	foreach(ancestor, get_partition_ancestors(RelationGetRelid(partition)))
	{
		Relation parent = table_open(lfirst_oid(ancestor), AccessShareLock);
		ListCell *cell;

		foreach(cell, own_key(parent))
			key = lappend_int(
				key, get_attnum(RelationGetRelid(partition),
								get_attname(lfirst_oid(ancestor), lfirst_int(cell), false)));
		table_close(parent, AccessShareLock);
		if (key != NIL)
			break;
	}
	return key;
}

List *
capture_key(Relation table, int error_code)
{
	List *key = own_key(table);

	if (key == NIL && table->rd_rel->relispartition)
		key = inherited_key(table);
	if (key == NIL)
		ereport(ERROR, errcode(error_code),
				errmsg("cannot capture table \"%s\", which has no primary key",
					   RelationGetRelationName(table)),
				errdetail("The primary key names the entity whose events are kept in order."),
				errhint("Add a primary key, or leave the table uncaptured; outbox_uncapture() ends "
						"a capture."));
	return key;
}
