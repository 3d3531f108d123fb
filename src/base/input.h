/*
 * input.h
 *		Checks that every kind of argument shares.
 */
#ifndef OUTBOX_INPUT_H
#define OUTBOX_INPUT_H

#define input_error(code, ...) ereport(ERROR, errcode(code), __VA_ARGS__)
#define input_refuse(...) input_error(ERRCODE_INVALID_PARAMETER_VALUE, __VA_ARGS__)

/* Raises 22004 unless the argument "what" is given. */
extern void input_require(bool given, const char *what, const char *hint);

/* Narrows the text to what lies between its leading and trailing white space. */
extern void input_trim(const char **text, int *length);

/* Requests are in UTF-8.  Both raise 22023 for text that has no such form. */
extern void input_to_utf8(const char **text, int *length, const char *what);
extern void input_check_utf8(const char *text, int length, const char *what);

static inline bool
input_is_control(char c)
{
	return (unsigned char) c < ' ' || c == 0x7f;
}

#endif
