/* Letting a report on a dump speak of the lines and the parameters of the program that was dumped.
 *
 * A dump is `{path, lines, places, names}`. A comment `# FILE:LINE: SOURCE` in its lines stands
 * above the steps that came from there. `places` has `[file, module]` for each such `FILE:LINE`,
 * and `names` has the program's name for each of the dump's variables. */
#ifndef GS_REPRO_ORIGINS_H
#define GS_REPRO_ORIGINS_H

#include "json/json.h"

/* What the dump's `FILE:LINE:OPERATOR` selectors are in the dumped program. */
gs_json *gs_origins_selectors(gs_json_doc *doc, const gs_json *dump, gs_json *selectors);

/* Changes the report, and returns it. */
gs_json *gs_origins_translate(gs_json_doc *doc, const gs_json *dump, gs_json *report);

/* ---- The same as JSON text, for the Python package. Free results with gs_free. ---- */

char *gs_origins_selectors_json(const char *dump, const char *selectors, gradsan_error *error);
char *gs_origins_translate_json(const char *dump, const char *report, gradsan_error *error);

#endif
