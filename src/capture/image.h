/*
 * image.h
 *		A row as a receiver sees it, and the events that are made of such rows.
 */
#ifndef OUTBOX_CAPTURE_IMAGE_H
#define OUTBOX_CAPTURE_IMAGE_H

#include "utils/jsonb.h"

typedef struct Field
{
	const char *name;
	JsonbValue value;
	bool is_omitted; /* and then it has no value */
} Field;

typedef struct Image
{
	text *entity;
	text *tenant; /* may be NULL */
	int nfields;
	Field *fields;
} Image;

/* The second asks for the same tenant too. */
extern bool image_is_same_entity(const Image *a, const Image *b);
extern bool image_is_same_row(const Image *a, const Image *b);

/* Whether a receiver could tell them apart.  A missing field is null. */
extern bool image_differs(const Image *a, const Image *b);

/* A payload that can be emitted, for which the fields may be changed.  Either may be NULL. */
extern Jsonb *image_payload(Image *before, Image *after);

/* Sets the fields from the result of image_payload(NULL, image). */
extern void image_read_payload(Image *image, Jsonb *payload);

/* Emits TOPIC.verb, for the entity and tenant of "about", with a payload from image_payload(). */
extern void image_emit(const char *topic, const char *verb, const Image *about, Jsonb *payload,
					   int64 addressee);

/* Emits what takes a receiver from one image to the other.  Either may be NULL. */
extern void image_emit_change(const char *topic, Image *before, Image *after);

#endif
