/* `--baseline` for findings: those that an earlier report has are shown, but fail nothing. */
#ifndef GS_REPORT_ACCEPT_H
#define GS_REPORT_ACCEPT_H

#include "report/report.h"

/* Marks each finding as `accepted` or not, and lists under `gone` those of `known` that the report
 * lacks. `known` is from gs_known_findings; NULL changes nothing. It takes time linear in the
 * ranks.
 */
void gs_accept(gs_json_doc *doc, gs_json *report, const gs_json *known);

/* Takes off a merged report's `gone` what one of its parts has after all. */
void gs_accept_settle_gone(gs_json_doc *doc, gs_json *report);

/* The verdict that decides the exit status: the report's, if its accepted findings were cured. */
gradsan_verdict gs_unaccepted_verdict(const gs_json *report);

/* The known findings of a report that can be a baseline, or NULL. */
gs_json *gs_accept_load(gs_json_doc *doc, const char *path, gradsan_error *error);

/* ---- The same as JSON text, for the Python package. Free results with gs_free. ---- */

char *gs_accept_json(const char *json, const char *known, gradsan_error *error);
char *gs_accept_load_json(const char *path, gradsan_error *error);

#endif
