/* JSON values: a strict reader, a writer and a mutable tree.
 *
 * Every value belongs to a document and lives until the document is freed. Readers accept NULL and
 * values of the wrong type, and answer with the fallback, so paths chain without tests. Builders
 * accept NULL too; a failed allocation is remembered in the document (gs_json_failed). */
#ifndef GS_JSON_JSON_H
#define GS_JSON_JSON_H

#include "base/text.h"

#define GS_JSON_MAX_DEPTH 64

typedef struct gs_json_doc gs_json_doc;
typedef struct gs_json gs_json;

typedef enum gs_json_type {
    GS_JSON_NULL,
    GS_JSON_BOOL,
    GS_JSON_NUMBER,
    GS_JSON_STRING,
    GS_JSON_ARRAY,
    GS_JSON_OBJECT
} gs_json_type;

gs_json_doc *gs_json_doc_new(void);
void gs_json_doc_free(gs_json_doc *doc);
bool gs_json_failed(const gs_json_doc *doc);

/* Zeroed memory, aligned to 8 bytes, that lives as long as the document. NULL if there is none. */
void *gs_json_allocate(gs_json_doc *doc, size_t count, size_t size);
/* A NUL-terminated copy of `bytes` in such memory. */
char *gs_json_keep(gs_json_doc *doc, const char *bytes, size_t length);
/* A formatted string in such memory; "" if there is none. */
const char *gs_json_format(gs_json_doc *doc, const char *format, ...) GS_PRINTF(2, 3);

/* Reads RFC 8259 text, after an optional byte-order mark. NULL, with the line and column in
 * `error`, if it is anything else. Independent of the locale. A duplicate key is refused. Escaped
 * NULs and lone surrogates are read as U+FFFD. */
gs_json *gs_json_parse(gs_json_doc *doc, const char *bytes, size_t length, gradsan_error *error);

/* Appends valid UTF-8 JSON, indented if `pretty`. Numbers read back exactly; those that are not
 * finite become null. */
void gs_json_write(gs_text *out, const gs_json *value, bool pretty);

/* The value as a compact string that the caller frees. NULL if memory ran out, here or in `doc`. */
char *gs_json_dump(const gs_json_doc *doc, const gs_json *value, gradsan_error *error);

/* ---- Reading ---- */

gs_json_type gs_json_type_of(const gs_json *value);          /* GS_JSON_NULL for NULL */
size_t gs_json_count(const gs_json *container);              /* of an array or an object */
gs_json *gs_json_at(const gs_json *container, size_t index); /* constant time */
const char *gs_json_key_at(const gs_json *object, size_t index);
gs_json *gs_json_get(const gs_json *object, const char *key);

const char *gs_json_as_string(const gs_json *value, const char *fallback);
double gs_json_as_number(const gs_json *value, double fallback);
bool gs_json_as_bool(const gs_json *value, bool fallback);
/* False unless the value is an integer that int64_t holds exactly. */
bool gs_json_as_integer(const gs_json *value, int64_t *integer);

/* gs_json_get, then gs_json_as_*. */
const char *gs_json_get_string(const gs_json *object, const char *key, const char *fallback);
double gs_json_get_number(const gs_json *object, const char *key, double fallback);
bool gs_json_get_bool(const gs_json *object, const char *key, bool fallback);

/* ---- Building. Strings and keys are copied. ---- */

gs_json *gs_json_null(gs_json_doc *doc);
gs_json *gs_json_bool(gs_json_doc *doc, bool value);
gs_json *gs_json_number(gs_json_doc *doc, double value);
gs_json *gs_json_integer(gs_json_doc *doc, int64_t value);
gs_json *gs_json_string(gs_json_doc *doc, const char *value); /* null for NULL */
gs_json *gs_json_array(gs_json_doc *doc);
gs_json *gs_json_object(gs_json_doc *doc);
gs_json *gs_json_copy(gs_json_doc *doc, const gs_json *value); /* deep; null for NULL */

/* Both return `value`. gs_json_set replaces a member of the same key. */
gs_json *gs_json_push(gs_json_doc *doc, gs_json *array, gs_json *value);
gs_json *gs_json_set(gs_json_doc *doc, gs_json *object, const char *key, gs_json *value);

void gs_json_set_string(gs_json_doc *doc, gs_json *object, const char *key, const char *value);
void gs_json_set_number(gs_json_doc *doc, gs_json *object, const char *key, double value);
void gs_json_set_integer(gs_json_doc *doc, gs_json *object, const char *key, int64_t value);
void gs_json_set_bool(gs_json_doc *doc, gs_json *object, const char *key, bool value);

/* A stable sort of an array's items; `before` says whether `a` must precede `b`. */
void gs_json_sort(gs_json_doc *doc, gs_json *array,
                  bool (*before)(const gs_json *a, const gs_json *b));
/* Such an order, for strings. */
bool gs_json_alphabetical(const gs_json *a, const gs_json *b);

#endif
