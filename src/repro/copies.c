#include "repro/copies.h"

#include "base/secret.h"
#include "io/file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 24, LONGEST_TOKEN = 256 };

static const char *suffix_of(const char *name) {
    const char *dot = strrchr(gs_base_name(name), '.');
    return dot ? dot : name + strlen(name);
}

bool gs_is_python_file(const char *name) {
    return strcmp(suffix_of(name), ".py") == 0;
}

/* By its name, or that of the file to which it is a link. */
static bool is_private(const gs_repro_file *copy) {
    static const char *const key_suffixes[] = {".pem", ".key", ".p12", ".pfx", ".jks"};
    const char *name = copy->name, *stem = gs_base_name(name), *suffix = suffix_of(name);
    char target[PATH_MAX];
    if (name[0] == '.' || strstr(name, "/.") ||
        (realpath(copy->original, target) && gs_base_name(target)[0] == '.')) {
        return true;
    }
    for (size_t i = 0; i < GS_COUNT(key_suffixes); i++) {
        if (strcmp(suffix, key_suffixes[i]) == 0) {
            return true;
        }
    }
    return !gs_is_python_file(name) && gs_names_secret(stem, (size_t)(suffix - stem));
}

typedef enum content_kind { UNREADABLE, TEXT, BINARY, BINARY_WITH_TOKEN } content_kind;

/* `buffer` holds a chunk, and the end of the one before, since a token may lie across the two. */
static content_kind read_through(FILE *file, char *buffer) {
    size_t length = fread(buffer, 1, CHUNK_BYTES, file);
    if (!memchr(buffer, '\0', length)) {
        return ferror(file) ? UNREADABLE : TEXT;
    }
    while (!gs_holds_token(buffer, length)) {
        if (length < CHUNK_BYTES) {
            return ferror(file) ? UNREADABLE : BINARY;
        }
        memmove(buffer, buffer + length - LONGEST_TOKEN, LONGEST_TOKEN);
        length =
            LONGEST_TOKEN + fread(buffer + LONGEST_TOKEN, 1, CHUNK_BYTES - LONGEST_TOKEN, file);
    }
    return BINARY_WITH_TOKEN;
}

static content_kind kind_of(const char *path, gradsan_error *error) {
    char *buffer = malloc(CHUNK_BYTES);
    FILE *file = buffer ? fopen(path, "rb") : NULL;
    content_kind kind = file ? read_through(file, buffer) : UNREADABLE;
    if (kind == UNREADABLE) {
        gs_fail(error, GRADSAN_IO_ERROR, "cannot read %s: %s", path, strerror(errno));
    }
    if (file) {
        (void)fclose(file);
    }
    free(buffer);
    return kind;
}

/* For a text in any encoding that extends ASCII. All other bytes stay as they are. */
static bool mask(gs_json_doc *doc, gs_repro_file *copy, bool is_case, gradsan_error *error) {
    gs_syntax syntax =
        is_case || gs_is_python_file(copy->name) ? GS_SYNTAX_PYTHON : GS_SYNTAX_PLAIN;
    gs_text text = {0}, safe = {0};
    bool ok = gs_file_read(copy->original, SIZE_MAX / 4, &text, error);
    for (size_t at = 0; ok && at <= text.length; at += strlen(text.data + at) + 1) {
        gs_text_append(&safe, "", at > 0);
        gs_add_masked(&safe, text.data + at, syntax);
    }
    if (ok && !safe.failed) {
        const char *bytes = safe.data ? safe.data : "";
        copy->is_masked = safe.length != text.length || memcmp(bytes, text.data, safe.length) != 0;
        copy->content = copy->is_masked || is_case ? gs_json_keep(doc, bytes, safe.length) : NULL;
        copy->length = safe.length;
    }
    ok = ok && (!(safe.failed || gs_json_failed(doc)) || gs_no_memory(error));
    gs_text_free(&text);
    gs_text_free(&safe);
    return ok;
}

bool gs_screen_copy(gs_json_doc *doc, gs_repro_file *copy, bool is_case, gradsan_error *error) {
    if (!is_case && is_private(copy)) {
        copy->is_left_out = true;
        return true;
    }
    content_kind kind = is_case ? TEXT : kind_of(copy->original, error);
    copy->is_left_out = kind == BINARY_WITH_TOKEN;
    return kind == TEXT ? mask(doc, copy, is_case, error) : kind != UNREADABLE;
}
