/* The reports of `audit` and `versions`, which sum up many checks that ran in other processes. */
#ifndef GS_REPORT_SURVEY_H
#define GS_REPORT_SURVEY_H

#include "report/report.h"

/* An earlier audit. NULL, with an error that names the path, if the file is anything else. */
gs_json *gs_baseline_load(gs_json_doc *doc, const char *path, gradsan_error *error);

/* A report with the members of `results`, which names its `command` and has the lists `audit`,
 * `sweep` or `versions`. Its verdict is the worst of their entries'. Each entry of `audit` is
 * marked as `new` or not; without a baseline, none is. */
gs_json *gs_survey_conclude(gs_json_doc *doc, const gs_json *results, const gs_json *baseline);

#endif
