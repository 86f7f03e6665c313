#include "experiment/variant.h"

#include <string.h>

const char *gs_field_name(gs_field field) {
    static const char *const NAMES[GS_FIELDS] = {"options", "functorch", "dynamo"};
    return NAMES[field];
}

static gs_json *copy_of(gs_json_doc *doc, const gs_json *settings) {
    return settings ? gs_json_copy(doc, settings) : gs_json_object(doc);
}

gs_json *gs_variant_entry(gs_json_doc *doc, const gs_variant *variant) {
    gs_json *entry = gs_json_object(doc);
    gs_json_set_string(doc, entry, "backend", variant->backend);
    for (gs_field field = 0; field < GS_FIELDS; field++) {
        gs_json_set(doc, entry, gs_field_name(field), copy_of(doc, variant->settings[field]));
    }
    gs_json_set_bool(doc, entry, "in_place", variant->in_place);
    return entry;
}

gs_variant gs_variant_from(const gs_json *entry) {
    gs_variant variant = {.backend = gs_json_get_string(entry, "backend", NULL)};
    for (gs_field field = 0; field < GS_FIELDS; field++) {
        variant.settings[field] = gs_json_get(entry, gs_field_name(field));
    }
    return variant;
}

bool gs_variant_uses(const gs_variant *variant, const char *backend) {
    return variant->backend && strcmp(variant->backend, backend) == 0;
}

void gs_variant_set(gs_json_doc *doc, gs_variant *variant, gs_field field, const char *name,
                    gs_json *value) {
    gs_json *settings = copy_of(doc, variant->settings[field]);
    gs_json_set(doc, settings, name, value);
    variant->settings[field] = settings;
}
