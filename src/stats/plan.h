/* From a comparison to a job, and from the job's sums back to its statistics. */
#ifndef GS_STATS_PLAN_H
#define GS_STATS_PLAN_H

#include "stats/job.h"
#include "stats/stats.h"

/* Validates the views and lays them out. */
bool gs_plan(const gs_comparison *comparison, gs_job *job, gradsan_error *error);

/* Stores the statistics of one side of a comparison of `count` elements. */
void gs_finish(gs_comparison *comparison, int side, const gs_sums *sums, int64_t count);

#endif
