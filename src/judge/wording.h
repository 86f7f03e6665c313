/* Putting together the sentences of a finding. */
#ifndef GS_JUDGE_WORDING_H
#define GS_JUDGE_WORDING_H

#include "json/json.h"

/* Appends `pattern`, with each `{key}` that `words` has replaced by that string or integer. */
void gs_text_fill(gs_text *text, const char *pattern, const gs_json *words);

/* Appends the first few keys of an object, and how many more there are. */
void gs_text_list(gs_text *text, const gs_json *named);

/* A finding's cause. `site` is {file, line, source, module}, or NULL. It frees `message`. NULL if
 * memory ran out. */
gs_json *gs_cause_at(gs_json_doc *doc, const gs_json *site, const char *mechanism,
                     gs_text *message);

/* An argument that is JSON text; NULL if it is NULL or anything else. */
gs_json *gs_json_argument(gs_json_doc *doc, const char *json);

/* The value as text, for the caller to free, or NULL on failure. It frees the document. */
char *gs_json_result(gs_json_doc *doc, const gs_json *value, gradsan_error *error);

#endif
