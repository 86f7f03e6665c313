/* One report for all the processes of a `gradsan run`.
 *
 * Its `settings` are an object: `subject`, `invocation` and `strict` for the report;
 * `baseline`, the findings to accept; the paths `json`, `html` and `junit`; `job`, the run's own
 * id; `top`, the id of the top process; and `rank`, if a launcher started gradsan itself as one.
 * `top` is the report of the top process, which says how it ended. */
#ifndef GS_JOB_GATHER_H
#define GS_JOB_GATHER_H

#include "report/report.h"

/* `top` for a command that is no script. `status` is NULL while it runs, and negative for a signal.
 */
gs_json *gs_job_command_report(gs_json_doc *doc, const int *status);

/* Gathers the report, and saves it in each file. Only the `last` one goes to a stream, and ends the
 * job. Returns `{report, unsaved}`, the second a list of errors; NULL if memory ran out. */
gs_json *gs_job_publish(gs_json_doc *doc, const char *folder, const gs_json *settings, gs_json *top,
                        bool last);

/* The same from what the folder holds, unless the job is over. */
void gs_job_publish_progress(const char *folder);

/* Whether a process that trains, or may be about to, is still running. */
bool gs_job_is_busy(const char *folder);

/* For how long the top process, once it has ended well, waits for those. */
#define GS_JOB_PATIENCE_SECONDS 60

/* For the Python package. Unless it is the last, the result lacks the report. Free with gs_free. */
char *gs_job_publish_json(const char *folder, const char *settings, const char *top, bool last,
                          gradsan_error *error);

#endif
