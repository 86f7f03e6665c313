#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(gs_text *text, size_t extra) {
    if (text->failed || extra > SIZE_MAX / 4 - text->length) {
        text->failed = true;
        return false;
    }
    size_t needed = text->length + extra + 1;
    if (text->data && needed <= text->capacity) {
        return true;
    }
    char *grown = realloc(text->data, 2 * needed);
    if (!grown) {
        text->failed = true;
        return false;
    }
    text->data = grown;
    text->capacity = 2 * needed;
    return true;
}

void gs_text_append(gs_text *text, const char *bytes, size_t length) {
    if (reserve(text, length)) {
        if (length) {
            memcpy(text->data + text->length, bytes, length);
        }
        text->length += length;
        text->data[text->length] = '\0';
    }
}

void gs_text_add(gs_text *text, const char *string) {
    gs_text_append(text, string, strlen(string));
}

void gs_text_format(gs_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0) {
        text->failed = true;
    } else if (reserve(text, (size_t)length)) {
        va_start(arguments, format);
        (void)vsnprintf(text->data + text->length, (size_t)length + 1, format, arguments);
        va_end(arguments);
        text->length += (size_t)length;
    }
}

char *gs_text_take(gs_text *text, gradsan_error *error) {
    gs_text_append(text, "", 0);
    char *string = NULL;
    if (!text->failed || gs_no_memory(error)) {
        string = text->data;
        text->data = NULL;
    }
    gs_text_free(text);
    return string;
}

void gs_text_free(gs_text *text) {
    free(text->data);
    *text = (gs_text){0};
}

void gs_free(void *memory) {
    free(memory);
}
