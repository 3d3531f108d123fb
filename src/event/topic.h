/*
 * topic.h
 *		What a topic is, and which patterns match it.  Text is in the database's encoding.
 */
#ifndef OUTBOX_TOPIC_H
#define OUTBOX_TOPIC_H

#define TOPIC_MAX_BYTES 255

/* Raises 22023, or 54000 for a topic that is too long.  Only a pattern may hold "*". */
extern void topic_check(const char *text, int length, bool is_pattern);

/* "*" matches any run of characters, even an empty one.  Nothing else is special. */
extern bool topic_matches(const char *pattern, int pattern_length, const char *topic,
						  int topic_length);

/* How many bytes of a pattern come before its first "*". */
extern int topic_prefix_length(const text *pattern);

#endif
