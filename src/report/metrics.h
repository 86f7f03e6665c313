/* The numbers of a report that a job may log as it trains. */
#ifndef GS_REPORT_METRICS_H
#define GS_REPORT_METRICS_H

#include "report/report.h"

/* An object from each name, such as "gradsan/faults", to its number, less those that are not known.
 * The caller frees it. NULL on failure. */
char *gs_report_metrics_json(const char *json, gradsan_error *error);

#endif
