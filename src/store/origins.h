/*
 * origins.h
 *		Events of another installation are left alone until outbox_activate.
 */
#ifndef OUTBOX_ORIGINS_H
#define OUTBOX_ORIGINS_H

extern void origins_load(void);

#endif
