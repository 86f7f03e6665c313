#include "notes.h"

#include "io/file.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define LARGEST_FILE ((size_t)1 << 30)

bool gs_worker_file_read(const char *folder, const char *name, gs_text *out) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    return gs_file_read(path, LARGEST_FILE, out, NULL);
}

bool gs_note_read(gs_note *note, const char *folder, const char *name) {
    gs_note_free(note);
    char *newline =
        gs_worker_file_read(folder, name, &note->content) ? strchr(note->content.data, '\n') : NULL;
    if (newline) {
        *newline = '\0';
        note->kind = note->content.data;
        note->message = newline + 1;
    }
    return newline != NULL;
}

bool gs_note_is(const gs_note *note, const char *kind) {
    return strcmp(note->kind, kind) == 0;
}

void gs_note_free(gs_note *note) {
    gs_text_free(&note->content);
    note->kind = note->message = "";
}
