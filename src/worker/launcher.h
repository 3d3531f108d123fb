/*
 * launcher.h
 *		The one static worker, which starts a relay wherever there is work.
 */
#ifndef OUTBOX_LAUNCHER_H
#define OUTBOX_LAUNCHER_H

extern void launcher_register(void);

#endif
