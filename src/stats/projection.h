/* Random projections: a few sums that stand for a tensor, so that two tensors can be compared which
 * never exist at the same time.
 *
 * Every element counts, and the projections of a tensor's pieces add up to that of the whole. Two
 * projections are as far apart as their tensors, with a standard deviation of at most 4.5% unless
 * the differences lie a multiple of GS_BUCKETS apart. Up to GS_BUCKETS elements, it is exact.
 * Elements narrower than float64 are summed in float32, a few at a time, and then in
 * float64.
 */
#ifndef GS_STATS_PROJECTION_H
#define GS_STATS_PROJECTION_H

#include "gradsan.h"
#include "stats/buckets.h"

/* A real tensor, or a piece of one. Its first element has the position `first`, and a step along an
 * axis adds that axis's `steps`, which is positive. */
typedef struct gs_projected {
    gradsan_view view;
    int64_t first, steps[GRADSAN_MAX_RANK];
    gs_projection *sum; /* in host memory; the piece is added to it */
} gs_projected;

/* Projects pieces in host memory. Only projections with the same `salt` can be compared. The result
 * does not depend on the number of threads. */
bool gs_project_list(const gs_projected *list, size_t count, uint32_t salt, gradsan_error *error);

/* The same in one launch on a CUDA device, with the last arguments of gs_compare_list_cuda. The
 * order of its sums varies, which shows in their last digits. */
bool gs_project_list_cuda(const gs_projected *list, size_t count, uint32_t salt, int device,
                          void *stream, const char *nvrtc, gradsan_error *error);

/* Estimates the statistics of two tensors of `count` elements. The place of the largest error is
 * not known, and non-finite elements count as mismatches only by their numbers. */
void gs_projection_stats(const gs_projection *value, const gs_projection *reference, int64_t count,
                         gradsan_stats *stats);

#endif
