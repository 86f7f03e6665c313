/* Delivers a report to the runner of GitHub Actions. */
#ifndef GS_RENDER_ACTIONS_H
#define GS_RENDER_ACTIONS_H

#include "json/json.h"

/* Does nothing unless GITHUB_ACTIONS is "true". Otherwise it appends the report to the step's
 * summary, and adds to `log` what the caller is to print on stderr: the annotations, and why the
 * summary could not be written. A rank says nothing if another of its job has said the same. */
void gs_tell_actions(gs_text *log, const gs_json *report);

/* The same for the Python package. Free the result with gs_free. */
char *gs_tell_actions_json(const char *json, gradsan_error *error);

#endif
