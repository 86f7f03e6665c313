/* The reports of `audit` and `versions`, which sum up many checks that ran in other processes. */
#ifndef GS_REPORT_SURVEY_H
#define GS_REPORT_SURVEY_H

#include "report/report.h"

/* An earlier audit. NULL, with an error that names the path, if the file is anything else. */
gs_json *gs_baseline_load(gs_json_doc *doc, const char *path, gradsan_error *error);

/* The status of a known fault whose case got this verdict. Some faults only ever draw a warning. */
const char *gs_audit_status(gradsan_verdict verdict, bool finished, bool warn_counts);

/* A report with the members of `results`, which names its `command` and has the lists `audit`,
 * `sweep` or `versions`. Its verdict is the worst of their entries'. Each entry of `audit` is
 * marked as `new` or not; without a baseline, none is. */
gs_json *gs_survey_conclude(gs_json_doc *doc, const gs_json *results, const gs_json *baseline);

/* ---- The same as JSON text, for the Python package. Free results with gs_free. ---- */

char *gs_baseline_load_json(const char *path, gradsan_error *error);

/* `baseline` may be NULL. */
char *gs_survey_conclude_json(const char *results, const char *baseline, gradsan_error *error);

#endif
