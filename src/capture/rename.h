/*
 * rename.h
 *		Columns that get another name.
 */
#ifndef OUTBOX_CAPTURE_RENAME_H
#define OUTBOX_CAPTURE_RENAME_H

#include "nodes/parsenodes.h"

/* The command if it renames a column or an attribute, and otherwise NULL. */
extern const RenameStmt *rename_of_column(const Node *command);

/* For ddl_command_end.  Other commands are ignored. */
extern void rename_follow(const Node *command);

#endif
