#include "judge/timing.h"

#include "base/array.h"

#include <math.h>
#include <stdlib.h>

/* The largest k for which the k-th smallest of `count` samples exceeds the true median at most 2.5%
 * of the time, or 0. The number of samples below the median is binomial. Its terms are kept as
 * logarithms, because 2^-count underflows. */
static size_t interval_rank(size_t count) {
    double log_term = -(double)count * M_LN2;
    double tail = exp(log_term);
    size_t rank = 0;
    while (tail <= 0.025) {
        log_term += log((double)(count - rank) / (double)(rank + 1));
        tail += exp(log_term);
        rank++;
    }
    return rank;
}

static bool is_duration(double seconds) {
    return seconds > 0 && isfinite(seconds);
}

bool gs_judge_timing(const double *baseline, const double *candidate, size_t pairs,
                     gs_timing *timing, gradsan_error *error) {
    if (pairs == 0) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "there are no step times to compare");
    }
    for (size_t i = 0; i < pairs; i++) {
        if (!is_duration(baseline[i]) || !is_duration(candidate[i])) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT,
                           "step times must be positive and finite, but pair %zu is %g and %g", i,
                           baseline[i], candidate[i]);
        }
    }
    double *ratios = calloc(pairs, sizeof *ratios);
    if (!ratios) {
        return gs_no_memory(error);
    }
    for (size_t i = 0; i < pairs; i++) {
        ratios[i] = candidate[i] / baseline[i];
    }
    qsort(ratios, pairs, sizeof *ratios, gs_ascending);

    size_t rank = interval_rank(pairs);
    /* The geometric middle makes swapping the two variants give the reciprocal. */
    timing->ratio = sqrt(ratios[(pairs - 1) / 2] * ratios[pairs / 2]);
    timing->low = rank > 0 ? ratios[rank - 1] : 0;
    timing->high = rank > 0 ? ratios[pairs - rank] : INFINITY;
    timing->measurable = timing->low > 1 || timing->high < 1;
    free(ratios);
    return true;
}

bool gs_judge_launches(const double *baseline, const double *candidate, size_t pairs,
                       size_t launches, gs_timing *timing, gradsan_error *error) {
    bool judged = gs_judge_timing(baseline, candidate, pairs, timing, error);
    size_t each = launches > 1 ? pairs / launches : 0;
    for (size_t i = 0; judged && each && i < launches; i++) {
        gs_timing own = {0};
        judged = gs_judge_timing(baseline + i * each, candidate + i * each, each, &own, error);
        timing->low = fmin(timing->low, own.ratio);
        timing->high = fmax(timing->high, own.ratio);
        timing->measurable = timing->low > 1 || timing->high < 1;
    }
    return judged;
}
