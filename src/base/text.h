/* A growing string. A failed allocation is remembered, so that writers test once, at the end. */
#ifndef GS_BASE_TEXT_H
#define GS_BASE_TEXT_H

#include "base/error.h"

/* Start from `gs_text text = {0}`. `data` is NULL or NUL-terminated. */
typedef struct gs_text {
    char *data;
    size_t length, capacity;
    bool failed;
} gs_text;

void gs_text_append(gs_text *text, const char *bytes, size_t length);
void gs_text_add(gs_text *text, const char *string);
void gs_text_format(gs_text *text, const char *format, ...) GS_PRINTF(2, 3);

/* Hands the string to the caller, who frees it, and empties `text`. NULL if memory ran out. */
char *gs_text_take(gs_text *text, gradsan_error *error);
void gs_text_free(gs_text *text);

/* `free`, for callers that reach the library through a foreign-function interface. */
void gs_free(void *memory);

#endif
