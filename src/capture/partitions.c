/*
 * partitions.c
 *		Emits an event for each row of a partition that is attached or detached.
 */
#include "compat.h"

#include "access/table.h"
#include "utils/lsyscache.h"

#include "capture/install.h"
#include "capture/partitions.h"
#include "capture/restore.h"
#include "capture/rules.h"
#include "store/tables.h"
#include "store/triggers.h"

void
partitions_each(Oid parent, Oid partition, void (*visit)(Capture *))
{
	Relation owner = table_open(parent, NoLock);
	bool is_on = triggers_are_on(owner) && !restore_is_under_way();
	List *tables = is_on ? table_with_partitions(partition, ShareRowExclusiveLock) : NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		Relation table = table_open(lfirst_oid(cell), ShareRowExclusiveLock);

		if (triggers_are_on(table) || triggers_find_main(table) == NULL)
			visit(capture_plan_as(table, owner));
		table_close(table, NoLock);
	}
	table_close(owner, NoLock);
}

void
partitions_joined(Oid parent, Oid child)
{
	ListCell *cell;

	if (!table_is_captured(parent))
		return;
	if (!get_rel_relispartition(child))
	{
		rules_require_captured_heir(parent, child, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE);
		return;
	}
	foreach(cell, table_with_partitions(child, ShareRowExclusiveLock))
	{
		rules_require_logged(lfirst_oid(cell), ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE);
		rules_require_one_capture(lfirst_oid(cell), ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE);
	}
	install_fit_partition(child);
	partitions_each(parent, child, capture_insert_all);
}

void
partitions_detached(Oid parent, Oid partition)
{
	if (!table_is_captured(parent))
		return;
	install_fit_partition(partition);
	partitions_each(parent, partition, capture_delete_all);
}
