/* One-pass comparison of tensors, beyond the public gradsan_compare. */
#ifndef GS_STATS_STATS_H
#define GS_STATS_STATS_H

#include "gradsan.h"

/* One comparison: `value` against `reference` and, if `has_other`, `other` against the same
 * reference in the same pass. */
typedef struct gs_view_pair {
    gradsan_view value, reference, other;
    bool has_other;
    gradsan_stats stats, other_stats; /* the results */
} gs_view_pair;

/* Fills in the results of comparisons whose views are in host memory. */
bool gs_compare_list(gs_view_pair *list, size_t count, gradsan_error *error);

/* Extends `total` by the statistics of the elements that follow it in row-major order. Start from
 * a zeroed `total`. */
void gs_stats_append(gradsan_stats *total, const gradsan_stats *next);

/* The same for a box of a tensor, in any order. Each of `shape`, `start` and `stop` has `rank`
 * numbers. `part->max_index` is a position in the box. */
void gs_stats_add_box(gradsan_stats *total, const gradsan_stats *part, int32_t rank,
                      const int64_t *shape, const int64_t *start, const int64_t *stop);

/* The same as gs_compare_list for views in the memory of CUDA device `device`, queued on `stream`
 * (a CUstream), which it waits for. `nvrtc` is the path of NVRTC's shared library, or NULL to
 * search the usual names. Fails with GRADSAN_UNAVAILABLE if NVRTC or the driver cannot be loaded.
 */
bool gs_compare_list_cuda(gs_view_pair *list, size_t count, int device, void *stream,
                          const char *nvrtc, gradsan_error *error);

#endif
