/* The files in which the worker says how far it has come; see python/gradsan/worker/job.py. */
#ifndef GS_CLI_NOTES_H
#define GS_CLI_NOTES_H

#include "base/text.h"

/* Appends the file of that name. False if the worker has not written it. */
bool gs_worker_file_read(const char *folder, const char *name, gs_text *out);

/* A file whose first line is a kind, and whose rest is a message. Start from `{0}`. */
typedef struct gs_note {
    gs_text content;
    const char *kind, *message; /* both "" if there is no such file */
} gs_note;

/* Replaces what `note` held. False if the worker has not written it. */
bool gs_note_read(gs_note *note, const char *folder, const char *name);
bool gs_note_is(const gs_note *note, const char *kind);
void gs_note_free(gs_note *note);

#endif
