/*
 * file_limit.h
 *		Makes room among the open files for sockets.
 */
#ifndef OUTBOX_FILE_LIMIT_H
#define OUTBOX_FILE_LIMIT_H

/* Returns how many requests there are files for. */
extern int file_limit_raise(void);

#endif
