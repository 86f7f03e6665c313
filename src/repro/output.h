/* The user's folder for a reproducer, which holds the best one so far.
 *
 * A file that this run replaces comes back if its own is withdrawn. None is more readable than the
 * file that it copies, or than the subject that it comes from. Free each string with gs_free. */
#ifndef GS_REPRO_OUTPUT_H
#define GS_REPRO_OUTPUT_H

#include "base/error.h"

typedef struct gs_output gs_output;

/* All three paths are absolute, and `scratch` is private. If the subject is a case, it fails where
 * a reproducer could replace what that case reads. It writes nothing. */
gs_output *gs_output_new(const char *folder, const char *subject, bool is_case, const char *scratch,
                         gradsan_error *error);
void gs_output_free(gs_output *output);

/* Puts the reproducer that repro/reproducer.h describes in place of the last one. Returns the JSON
 * for a report's `repro`: {files, lines, holds_user_data}, and any `left_out` and `masked`. */
char *gs_output_replace(gs_output *output, const char *description, gradsan_error *error);

bool gs_output_withdraw(gs_output *output, gradsan_error *error);

/* A JSON array of what an earlier run left in the folder that may hold the user's data. */
char *gs_output_leftovers(const gs_output *output, gradsan_error *error);

#endif
