/* The layout of a JSON value, shared by the tree, the reader and the writer alone. */
#ifndef GS_JSON_VALUE_H
#define GS_JSON_VALUE_H

#include "json/json.h"

/* A tree that was built by hand may be deeper than one that was read, or even hold itself. */
#define GS_JSON_MAX_BUILT_DEPTH (4 * GS_JSON_MAX_DEPTH)

typedef enum gs_json_number_form {
    GS_JSON_REAL,
    GS_JSON_INTEGER,
    GS_JSON_DIGITS /* an integer beyond int64_t, kept as it was written */
} gs_json_number_form;

typedef struct gs_json_members {
    gs_json **items;
    const char **keys;
    size_t *slots; /* a hash table of 2 * capacity item numbers, from 1; NULL in small objects */
    size_t count, capacity;
} gs_json_members;

struct gs_json {
    gs_json_type type;
    gs_json_number_form form;
    union {
        bool boolean;
        double real;
        int64_t integer;
        const char *string;
        gs_json_members *members;
    };
};

/* An integer of any size, from its digits. */
gs_json *gs_json_digits(gs_json_doc *doc, const char *digits);

#endif
