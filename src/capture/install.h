/*
 * install.h
 *		Keeps the set of a capture's triggers whole, on a table and its partitions.
 *
 * The caller has locked the table against writers, and does not have it open.
 */
#ifndef OUTBOX_CAPTURE_INSTALL_H
#define OUTBOX_CAPTURE_INSTALL_H

#include "capture/spec.h"

/* Makes or replaces the triggers.  A capture that was disabled stays so. */
extern void install_capture(Oid table, const CaptureSpec *spec);
extern void install_as_in_0_1_0(Oid table, const CaptureSpec *spec);
extern void install_remove(Oid table);

/* Gives a capture that was made as in 0.1.0 the present triggers.  Does nothing to any other. */
extern void install_upgrade(Oid table);

/* For a table that has become a partition, or has stopped being one. */
extern void install_fit_partition(Oid partition);

/* For a table that has just been given a capture's trigger, in case it is a shard of Citus. */
extern void install_fit_shard(Oid table);
extern bool install_is_on_shard(Oid table);

/* After ENABLE or DISABLE TRIGGER: the main trigger switches all.  NULL means all names. */
extern void install_follow_switch(Oid table, const char *name);

#endif
