/* Whether a report covers every rank of its job. */
#ifndef GS_REPORT_RANKS_H
#define GS_REPORT_RANKS_H

#include "report/report.h"

/* If the report, or one of its parts, has a `world_size`, each rank of that world must be among
 * them with the same `job`, or in `other_jobs`. Those without a `job` count as one. Otherwise this
 * lists the `missing_ranks` of the first job that lacks any, and rules out `pass`. */
void gs_ranks_demand(gs_json_doc *doc, gs_json *report);

/* Undoes that, since the other ranks may be about to join. */
void gs_ranks_excuse(gs_json_doc *doc, gs_json *report);

#endif
