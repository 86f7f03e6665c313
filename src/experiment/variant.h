/* A change to how a program is compiled. */
#ifndef GS_EXPERIMENT_VARIANT_H
#define GS_EXPERIMENT_VARIANT_H

#include "json/json.h"

/* gradsan's own backend, and its options: the lines to leave uncompiled, and the values to pin. */
#define GS_BACKEND "gradsan"
#define GS_UNCOMPILED "gradsan.uncompiled"
#define GS_PINS "gradsan.pins"

typedef enum gs_field { GS_FIELD_OPTIONS, GS_FIELD_FUNCTORCH, GS_FIELD_DYNAMO, GS_FIELDS } gs_field;

/* All zeros is the program as it is. */
typedef struct gs_variant {
    const char *backend;                /* in place of Inductor, or NULL */
    const gs_json *settings[GS_FIELDS]; /* of Inductor, AOTAutograd and Dynamo: objects, or NULL */
    bool
        in_place; /* The backend stands in at a case's own calls of torch.compile, if it has any. */
} gs_variant;

const char *gs_field_name(gs_field field);

/* As JSON it is `{backend, options, functorch, dynamo, in_place}`. */
gs_json *gs_variant_entry(gs_json_doc *doc, const gs_variant *variant);
gs_variant gs_variant_from(const gs_json *entry);

bool gs_variant_uses(const gs_variant *variant, const char *backend);

/* Gives it a copy of that field's settings, with one more. */
void gs_variant_set(gs_json_doc *doc, gs_variant *variant, gs_field field, const char *name,
                    gs_json *value);

#endif
