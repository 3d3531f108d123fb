/*
 * tally.h
 *		Counts backlogs, for outbox.status.
 */
#ifndef OUTBOX_TALLY_H
#define OUTBOX_TALLY_H

#include "store/survey.h"

/* A list of Account.  It stays quick by counting only so far.  *open_xid may be invalid. */
extern List *tally_backlogs(TransactionId *open_xid);

#endif
