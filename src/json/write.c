/* The JSON writer. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "json/value.h"

static void write_real(gs_text *out, double real) {
    if (!isfinite(real) || (real == 0 && signbit(real))) {
        gs_text_add(out, real == 0 ? "-0.0" : "null");
        return;
    }
    char digits[64];
    for (int precision = DBL_DIG; precision <= DBL_DECIMAL_DIG; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, real);
        if (strtod(digits, NULL) == real) {
            break;
        }
    }
    /* Whatever else is in there is the locale's decimal point. */
    size_t whole = strspn(digits, "0123456789e+-");
    gs_text_append(out, digits, whole);
    if (digits[whole]) {
        gs_text_add(out, ".");
        gs_text_add(out, digits + whole + strcspn(digits + whole, "0123456789"));
    }
}

static void write_number(gs_text *out, const gs_json *value) {
    if (value->form == GS_JSON_REAL) {
        write_real(out, value->real);
    } else if (value->form == GS_JSON_INTEGER) {
        gs_text_format(out, "%" PRId64, value->integer);
    } else {
        gs_text_add(out, value->string);
    }
}

static void write_string(gs_text *out, const char *string) {
    const char *end = string + strlen(string);
    const char *unwritten = string;
    gs_text_add(out, "\"");
    for (const char *at = string; at < end;) {
        size_t length = gs_utf8_length(at, (size_t)(end - at));
        unsigned char byte = (unsigned char)*at;
        if (length && byte >= ' ' && byte != '"' && byte != '\\') {
            at += length;
            continue;
        }
        gs_text_append(out, unwritten, (size_t)(at - unwritten));
        if (!length) {
            gs_utf8_append(out, GS_UTF8_REPLACEMENT);
        } else if (byte >= ' ' || byte == '\n') {
            gs_text_format(out, "\\%c", byte == '\n' ? 'n' : byte);
        } else {
            gs_text_format(out, "\\u%04x", byte);
        }
        unwritten = ++at;
    }
    gs_text_add(out, unwritten);
    gs_text_add(out, "\"");
}

static void start_line(gs_text *out, int depth) {
    gs_text_add(out, "\n");
    for (int level = 0; level < depth; level++) {
        gs_text_add(out, "  ");
    }
}

/* Shapes and curves would be mostly line breaks otherwise. */
static bool is_list_of_numbers(const gs_json *container) {
    return container->type == GS_JSON_ARRAY &&
           gs_json_type_of(gs_json_at(container, 0)) == GS_JSON_NUMBER;
}

static void write_value(gs_text *out, const gs_json *value, bool pretty, int depth);

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static void write_members(gs_text *out, const gs_json *container, bool pretty, int depth) {
    bool keyed = container->type == GS_JSON_OBJECT;
    size_t count = gs_json_count(container);
    bool on_lines = pretty && count && !is_list_of_numbers(container);
    out->failed |= depth > GS_JSON_MAX_BUILT_DEPTH;
    gs_text_add(out, keyed ? "{" : "[");
    for (size_t i = 0; i < count && !out->failed; i++) {
        if (i) {
            gs_text_add(out, pretty && !on_lines ? ", " : ",");
        }
        if (on_lines) {
            start_line(out, depth + 1);
        }
        if (keyed) {
            write_string(out, gs_json_key_at(container, i));
            gs_text_add(out, pretty ? ": " : ":");
        }
        write_value(out, gs_json_at(container, i), pretty, depth + 1);
    }
    if (on_lines) {
        start_line(out, depth);
    }
    gs_text_add(out, keyed ? "}" : "]");
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static void write_value(gs_text *out, const gs_json *value, bool pretty, int depth) {
    switch (gs_json_type_of(value)) {
    case GS_JSON_NULL:
        gs_text_add(out, "null");
        break;
    case GS_JSON_BOOL:
        gs_text_add(out, value->boolean ? "true" : "false");
        break;
    case GS_JSON_NUMBER:
        write_number(out, value);
        break;
    case GS_JSON_STRING:
        write_string(out, value->string);
        break;
    case GS_JSON_ARRAY:
    case GS_JSON_OBJECT:
        write_members(out, value, pretty, depth);
        break;
    }
}

void gs_json_write(gs_text *out, const gs_json *value, bool pretty) {
    write_value(out, value, pretty, 0);
}

char *gs_json_dump(const gs_json_doc *doc, const gs_json *value, gradsan_error *error) {
    gs_text text = {.failed = gs_json_failed(doc)};
    gs_json_write(&text, value, false);
    return gs_text_take(&text, error);
}
