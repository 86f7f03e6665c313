/* What `pytest --gradsan` says of each test, and of a whole run. */
#ifndef GS_RENDER_SUITE_H
#define GS_RENDER_SUITE_H

#include "report/report.h"

/* A static string for a test with this report: its verdict, if compiled code gave a gradient or was
 * wrong; "accepted"; or "nothing checked". It is "exempt" if the report is NULL. */
const char *gs_suite_state(const char *report_json);

/* Whether such a test's report belongs in the run's. */
bool gs_suite_counts(const char *state);

/* `run_json` is an object with
 *   reports      of the tests that count
 *   states       how many tests had each state
 *   failed       how many failed without a fault
 *   was_stopped  whether pytest ended before all its tests had run
 *   baseline     as for gs_accept, or null
 *   strict       whether a run fails if it judged nothing, or a check did not finish
 * Returns {report, headline, lines, fails} for the caller to free, or NULL on failure. Each line is
 * [text, colour or null], and may still hold secrets. */
char *gs_suite_summary(const char *run_json, gradsan_error *error);

#endif
