/*
 * digest.h
 *		Lets events be found by id, time or entity without an index on any of them.
 */
#ifndef OUTBOX_DIGEST_H
#define OUTBOX_DIGEST_H

/*
 * Digests the next complete block between *from and end.  If there is none, it advances *from and
 * returns false.
 */
extern bool digest_next_block(int32 origin, int64 *from, int64 end);

/* Among those numbers, removes the digests whose events are all gone. */
extern void digest_forget_empty(int32 origin, int64 from, int64 end);

#endif
