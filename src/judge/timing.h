/* How much slower one variant of a step is than another. */
#ifndef GS_JUDGE_TIMING_H
#define GS_JUDGE_TIMING_H

#include "base/error.h"

typedef struct gs_timing {
    double ratio;     /* the median of candidate / baseline over the pairs */
    double low, high; /* its 95% interval; 0 and infinity with fewer than 6 pairs */
    bool measurable;  /* the interval leaves out 1 */
} gs_timing;

/* Pair i is `baseline[i]` and `candidate[i]`, timed one after the other so that a drift of the
 * machine cancels. The interval is a pair of order statistics: it assumes that the pairs are
 * independent, and nothing about their distribution. Times must be positive and finite. */
bool gs_judge_timing(const double *baseline, const double *candidate, size_t pairs,
                     gs_timing *timing, gradsan_error *error);

/* The same for pairs that come from several `launches` in turn, equally many from each. The steps
 * of one launch share its luck, so the interval also takes in each launch's own ratio. */
bool gs_judge_launches(const double *baseline, const double *candidate, size_t pairs,
                       size_t launches, gs_timing *timing, gradsan_error *error);

#endif
