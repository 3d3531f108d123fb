/*
 * selections.h
 *		Writes outbox.selection.
 */
#ifndef OUTBOX_SELECTIONS_H
#define OUTBOX_SELECTIONS_H

/* Does nothing for a subscriber whose topics and filter are as they were.  Save first. */
extern void selections_note_options(int32 origin, const int64 *subscribers, int count);

/* These numbers, an int8multirange, have been added to its backlog. */
extern void selections_note_owed(int64 subscriber, Datum numbers);

/* Forgets what concerns only events that are gone. */
extern void selections_forget_below(int64 number);

#endif
