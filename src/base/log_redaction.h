/*
 * log_redaction.h
 *		Keeps our secrets out of the server's log.
 */
#ifndef OUTBOX_LOG_REDACTION_H
#define OUTBOX_LOG_REDACTION_H

extern void log_redaction_install(void);

/* Says that the client's current statement has passed us secrets, however it is spelt. */
extern void log_redaction_note_secrets(void);

#endif
