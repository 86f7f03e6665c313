/* The catalogue of known faults that ships in the package. docs/reference/catalogue.md describes
 * it. */
#ifndef GS_REPORT_CATALOGUE_H
#define GS_REPORT_CATALOGUE_H

#include "json/json.h"

gs_json *gs_catalogue_load(gs_json_doc *doc, const char *path, gradsan_error *error);

/* The entry's chief public report, or NULL. */
const char *gs_catalogue_url(const gs_json *entry);

/* `{id, url}` for a few public reports of this mechanism, as a finding's `known` holds them. */
gs_json *gs_known_faults(gs_json_doc *doc, const gs_json *catalogue, const char *mechanism);

/* The same for the Python package. Free the result with gs_free. */
char *gs_known_faults_json(const char *path, const char *mechanism, gradsan_error *error);

#endif
