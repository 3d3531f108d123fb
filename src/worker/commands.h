/*
 * commands.h
 *		The hook on utility commands.
 */
#ifndef OUTBOX_COMMANDS_H
#define OUTBOX_COMMANDS_H

extern void commands_install(void);

#endif
