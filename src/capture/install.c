/*
 * install.c
 *		Puts a capture's triggers on a table, and takes them off.
 *
 * All of them are ordinary triggers, so dumps and pg_upgrade carry them like any other.  Those for
 * rows are copied to each partition by the server, and to each shard by Citus.  Those for TRUNCATE
 * are not, so we do that.
 */
#include "compat.h"

#include "access/relation.h"
#include "commands/trigger.h"
#include "utils/guc.h"

#include "capture/install.h"
#include "store/tables.h"
#include "store/triggers.h"

#define MAIN_NAME "_outbox_capture"

static const char *const names[] = {[ON_INSERT] = MAIN_NAME,
									[ON_UPDATE] = "_outbox_update",
									[ON_DELETE] = "_outbox_delete",
									[BEFORE_TRUNCATE] = "_outbox_before_truncate",
									[AFTER_TRUNCATE] = "_outbox_after_truncate",
									[ON_ANY_ROW] = MAIN_NAME};

/* Commands refuse to change a table that is open, so each look at one closes it again. */
static Trigger *
find_trigger(Oid table, TriggerKind kind)
{
	Relation relation = relation_open(table, NoLock);
	Trigger *trigger =
		kind == ON_INSERT ? triggers_find_main(relation) : triggers_find_kind(relation, kind);

	relation_close(relation, NoLock);
	return trigger;
}

/* Citus puts a shard's number at the end of its triggers' names.  Returns "" for another table. */
static const char *
shard_suffix(Oid table)
{
	const Trigger *main_trigger = find_trigger(table, ON_INSERT);

	if (main_trigger == NULL || strncmp(main_trigger->tgname, MAIN_NAME, strlen(MAIN_NAME)) != 0)
		return "";
	return main_trigger->tgname + strlen(MAIN_NAME);
}

static const char *
choose_name(Oid table, TriggerKind kind)
{
	const Trigger *existing = find_trigger(table, kind);

	return existing != NULL ? existing->tgname :
							  psprintf("%s%.21s", names[kind], shard_suffix(table));
}

static void
set_enabled(Oid table, char enabled)
{
	Relation relation = relation_open(table, NoLock);
	ListCell *cell;

	foreach(cell, triggers_find(relation))
		if (((Trigger *) lfirst(cell))->tgenabled != enabled)
			trigger_set_enabled(relation, ((Trigger *) lfirst(cell))->tgoid, enabled);
	relation_close(relation, NoLock);
}

static void
fit_truncate_triggers(Oid table)
{
	const Trigger *main_trigger = find_trigger(table, ON_INSERT);

	for (TriggerKind kind = BEFORE_TRUNCATE; kind <= AFTER_TRUNCATE; kind++)
	{
		const Trigger *trigger = find_trigger(table, kind);

		if (main_trigger != NULL && trigger == NULL)
			trigger_add_directly(table, kind, choose_name(table, kind), main_trigger->tgenabled);
		else if (main_trigger == NULL && trigger != NULL)
			trigger_remove_directly(trigger->tgoid);
	}
}

void
install_fit_partition(Oid partition)
{
	ListCell *cell;

	foreach(cell, table_with_partitions(partition, ShareRowExclusiveLock))
		fit_truncate_triggers(lfirst_oid(cell));
}

void
install_capture(Oid table, const CaptureSpec *spec)
{
	List *tables = table_with_partitions(table, ShareRowExclusiveLock);
	List *states = NIL;
	ListCell *cell;
	ListCell *state;

	foreach(cell, tables)
	{
		const Trigger *main_trigger = find_trigger(lfirst_oid(cell), ON_INSERT);

		states = lappend_int(states, main_trigger != NULL ? main_trigger->tgenabled :
															TRIGGER_FIRES_ON_ORIGIN);
	}
	for (TriggerKind kind = ON_INSERT; kind <= AFTER_TRUNCATE; kind++)
		trigger_create(table, kind, choose_name(table, kind),
					   kind == ON_INSERT ? capture_spec_arguments(spec) : NIL);
	forboth(cell, tables, state, states)
	{
		fit_truncate_triggers(lfirst_oid(cell));
		set_enabled(lfirst_oid(cell), (char) lfirst_int(state));
	}
}

void
install_as_in_0_1_0(Oid table, const CaptureSpec *spec)
{
	trigger_create(table, ON_ANY_ROW, choose_name(table, ON_INSERT), capture_spec_arguments(spec));
}

void
install_upgrade(Oid table)
{
	const Trigger *main_trigger = find_trigger(table, ON_INSERT);

	if (main_trigger == NULL || main_trigger->tgisclone || main_trigger->tgqual != NULL)
		return;

	CaptureSpec spec = capture_spec_read(main_trigger);

	install_capture(table, &spec);
}

bool
install_is_on_shard(Oid table)
{
	return shard_suffix(table)[0] != '\0';
}

/* A restore, which turns check_function_bodies off, is about to make the triggers itself. */
void
install_fit_shard(Oid table)
{
	if (check_function_bodies && install_is_on_shard(table))
		install_fit_partition(table);
}

void
install_remove(Oid table)
{
	Relation relation = relation_open(table, NoLock);
	List *triggers = triggers_find(relation);
	ListCell *cell;

	relation_close(relation, NoLock);
	foreach(cell, triggers)
		trigger_drop(table, ((Trigger *) lfirst(cell))->tgname);
	install_fit_partition(table);
}

void
install_follow_switch(Oid table, const char *name)
{
	const Trigger *main_trigger = find_trigger(table, ON_INSERT);
	ListCell *cell;

	if (main_trigger == NULL || (name != NULL && strcmp(name, main_trigger->tgname) != 0))
		return;
	foreach(cell, table_with_partitions(table, ShareRowExclusiveLock))
		if ((main_trigger = find_trigger(lfirst_oid(cell), ON_INSERT)) != NULL)
			set_enabled(lfirst_oid(cell), main_trigger->tgenabled);
}
