/* Deciding which of the user's files a reproducer may hold, and in what form. */
#ifndef GS_REPRO_COPIES_H
#define GS_REPRO_COPIES_H

#include "json/json.h"

/* One file of a reproducer. */
typedef struct gs_repro_file {
    const char *name;     /* its path in the reproducer's folder, or in the copy of the case */
    const char *original; /* the file that it copies, or NULL */
    const char *content;  /* if not NULL, it is written in place of the original's */
    size_t length;
    bool is_left_out, is_masked;
} gs_repro_file;

/* Text has its secrets masked. A binary file with one is left out, as a mask would break it, and so
 * is a file whose name says that it is private. The case itself is always kept, and gets a
 * `content`. That belongs to `doc`. */
bool gs_screen_copy(gs_json_doc *doc, gs_repro_file *copy, bool is_case, gradsan_error *error);

bool gs_is_python_file(const char *name);

#endif
