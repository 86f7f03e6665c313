/* From a comparison or a projection to a job, and from a job's sums back to statistics. */
#ifndef GS_STATS_PLAN_H
#define GS_STATS_PLAN_H

#include "stats/projection.h"
#include "stats/signed.h"
#include "stats/stats.h"

/* Validates the views and lays out a job for each comparison, for the caller to free. NULL on
 * failure. A job with no elements has no operands either. */
gs_job *gs_plan_list(const gs_view_pair *list, size_t count, gradsan_error *error);

/* The same for pieces that are to be projected. */
gs_projection_job *gs_plan_projections(const gs_projected *list, size_t count, uint32_t salt,
                                       gradsan_error *error);

/* Stores the statistics of one side of a comparison of `count` elements. */
void gs_finish(gs_view_pair *comparison, int side, const gs_sums *sums, int64_t count);

#endif
