/*
 * acknowledgements.h
 *		Records which events each subscriber has acknowledged, and when.
 */
#ifndef OUTBOX_ACKNOWLEDGEMENTS_H
#define OUTBOX_ACKNOWLEDGEMENTS_H

#include "nodes/pg_list.h"

/* Stores the acknowledgements in the journals of a List of Feed. */
extern void acknowledgements_save(const List *feeds);

#endif
