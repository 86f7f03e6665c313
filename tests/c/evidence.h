/* Real statistics of small tensors, for the tests of src/judge. */
#ifndef GS_TESTS_EVIDENCE_H
#define GS_TESTS_EVIDENCE_H

#include "check.h"
#include "gradsan.h"

static inline gradsan_stats compare_views(gradsan_view value, gradsan_view reference) {
    gradsan_stats stats = {0};
    CHECK(gradsan_compare(&value, &reference, &stats, NULL));
    return stats;
}

/* (a, b) against (c, d). */
static inline gradsan_stats compare_pairs(double a, double b, double c, double d) {
    const double numbers[] = {a, b, c, d};
    return compare_views(gradsan_vector(numbers, GRADSAN_FLOAT64, 2),
                         gradsan_vector(numbers + 2, GRADSAN_FLOAT64, 2));
}

/* Against a reference of norm 1. */
static inline gradsan_stats off_by(double error) {
    return compare_pairs(1, error, 1, 0);
}

#endif
