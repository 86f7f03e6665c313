/* The report of a command: a JSON tree as docs/reference/report.md defines it. */
#ifndef GS_REPORT_REPORT_H
#define GS_REPORT_REPORT_H

#include "json/json.h"

#define GS_REPORT_SCHEMA 1

/* ---- Making and reading. Reports belong to `doc`. ---- */

/* A report with every key that is always present, and the verdict `inconclusive`. `subject` may be
 * NULL. */
gs_json *gs_report_new(gs_json_doc *doc, const char *command, const char *subject);

/* Reads a report, and keeps keys that it does not know. NULL if the text is not a report, or is one
 * of a newer schema. The errors of gs_report_load name the path. */
gs_json *gs_report_parse(gs_json_doc *doc, const char *bytes, size_t length, gradsan_error *error);
gs_json *gs_report_load(gs_json_doc *doc, const char *path, gradsan_error *error);

/* One new report with the entries of all, each with its rank, and the worst verdict. One report
 * merges to a copy of itself. NULL if memory ran out. */
gs_json *gs_report_merge(gs_json_doc *doc, gs_json *const *reports, size_t count);

/* The same of an array that is not empty, and of its JSON text. Free that result with gs_free. */
gs_json *gs_report_merge_list(gs_json_doc *doc, const gs_json *list);
char *gs_report_merge_json(const char *list, gradsan_error *error);

/* The `verdict` of a report or of one of its entries; inconclusive if it has none. */
gradsan_verdict gs_report_verdict(const gs_json *entry);

/* `reason` says why the verdict is inconclusive, and is NULL with any other. */
void gs_report_set_verdict(gs_json_doc *doc, gs_json *report, gradsan_verdict verdict,
                           const char *reason);

/* ---- Exit status ---- */

/* The status of the command that made the report, by that command's own rule. */
int gs_report_exit_status(const gs_json *report, bool strict);

/* The same from JSON text; 2 if that is no report. */
int gs_report_exit_status_json(const char *json, bool strict);

/* The status for a verdict alone: the rule of `check`, `diff` and `report`. */
int gs_verdict_exit_status(gradsan_verdict verdict, bool strict);

#endif
