/* A job that failed has not earned a pass, however sound its checked steps were. */
#ifndef GS_REPORT_FAILURE_H
#define GS_REPORT_FAILURE_H

#include "report/report.h"

/* Rules out `pass` and `warn` if the report has a `script_exit` other than 0. A second call changes
 * nothing. Ranks that are missing must not have been demanded yet. */
void gs_report_note_exit(gs_json_doc *doc, gs_json *report);

/* The same for a failure that `reason` tells of; and as JSON text, to be freed with gs_free. */
void gs_report_note_failure(gs_json_doc *doc, gs_json *report, const char *reason);
char *gs_report_note_failure_json(const char *json, const char *reason, gradsan_error *error);

#endif
