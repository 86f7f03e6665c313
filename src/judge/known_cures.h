/* The cures that gradsan knows. cures.h chooses among them.
 *
 * As JSON, a cure is `{name, backend, options, functorch, dynamo, stages, mechanisms, required,
 * keeps_inductor, needs_lines, device}`. `backend` replaces Inductor, unless it is null. The next
 * three hold settings of Inductor, AOTAutograd and Dynamo. `device` is the only kind on which it
 * does anything, or null. The rest are as in `gs_cure`. */
#ifndef GS_JUDGE_KNOWN_CURES_H
#define GS_JUDGE_KNOWN_CURES_H

#include "json/json.h"

#define GS_BY_LINE "uncompiled="

/* An array of them all, the preferred first. */
gs_json *gs_known_cures(gs_json_doc *doc);

/* The cure of that name, where `uncompiled=FILE:LINE[:OPERATOR]` is one too. NULL, with all the
 * names in `error`, if there is none. */
gs_json *gs_cure_named(gs_json_doc *doc, const char *name, gradsan_error *error);

/* The same as text. Free it with gs_free. */
char *gs_cure_named_json(const char *name, gradsan_error *error);

#endif
