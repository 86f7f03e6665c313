/* The arena that a document's values live in. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "json/json.h"

#define FIRST_BLOCK_BYTES ((size_t)4096)
#define LARGEST_BLOCK_BYTES ((size_t)1 << 20)

typedef struct block {
    struct block *previous;
    size_t used, size; /* in words */
    uint64_t words[];
} block;

struct gs_json_doc {
    block *last;
    bool failed;
};

gs_json_doc *gs_json_doc_new(void) {
    return calloc(1, sizeof(gs_json_doc));
}

void gs_json_doc_free(gs_json_doc *doc) {
    while (doc && doc->last) {
        block *previous = doc->last->previous;
        free(doc->last);
        doc->last = previous;
    }
    free(doc);
}

bool gs_json_failed(const gs_json_doc *doc) {
    return !doc || doc->failed;
}

static bool add_block(gs_json_doc *doc, size_t words) {
    size_t bytes = doc->last ? 2 * doc->last->size * sizeof(uint64_t) : FIRST_BLOCK_BYTES;
    size_t size = (bytes < LARGEST_BLOCK_BYTES ? bytes : LARGEST_BLOCK_BYTES) / sizeof(uint64_t);
    size = size < words ? words : size;
    block *added = calloc(1, sizeof(block) + size * sizeof(uint64_t));
    if (added) {
        added->previous = doc->last;
        added->size = size;
        doc->last = added;
    }
    return added != NULL;
}

void *gs_json_allocate(gs_json_doc *doc, size_t count, size_t size) {
    if (!doc) {
        return NULL;
    }
    bool too_large = size && count > SIZE_MAX / 4 / size;
    size_t words = too_large ? 0 : (count * size + sizeof(uint64_t) - 1) / sizeof(uint64_t);
    bool fits = doc->last && words <= doc->last->size - doc->last->used;
    if (too_large || (!fits && !add_block(doc, words))) {
        doc->failed = true;
        return NULL;
    }
    void *memory = doc->last->words + doc->last->used;
    doc->last->used += words;
    return memory;
}

char *gs_json_keep(gs_json_doc *doc, const char *bytes, size_t length) {
    char *kept = gs_json_allocate(doc, length + 1, 1);
    if (kept && length) {
        memcpy(kept, bytes, length);
    }
    return kept;
}

const char *gs_json_format(gs_json_doc *doc, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : gs_json_allocate(doc, (size_t)length + 1, 1);
    if (!text) {
        return "";
    }
    va_start(arguments, format);
    (void)vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}
