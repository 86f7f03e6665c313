/* Cases about values, which every backend of the statistics must pass. */
#ifndef GS_TESTS_STATS_VALUES_H
#define GS_TESTS_STATS_VALUES_H

#include "stats_support.h"

#define LONGEST 70000

static _Alignas(16) double values[LONGEST], references[LONGEST];

/* The bounds that docs/internals/statistics.md states. */
#define NORM_BOUND_FLOAT32 2e-6
#define NORM_BOUND_FLOAT64 2e-13

typedef struct exact_sums {
    __int128 value, reference, difference, dot;
    int64_t largest, position;
} exact_sums;

static void add_exactly(exact_sums *sums, int64_t value, int64_t reference, int64_t position) {
    sums->value += (__int128)value * value;
    sums->reference += (__int128)reference * reference;
    sums->difference += (__int128)(value - reference) * (value - reference);
    sums->dot += (__int128)value * reference;
    if (llabs(value - reference) > sums->largest) {
        sums->largest = llabs(value - reference);
        sums->position = position;
    }
}

/* The elements were the integers of `exact`, times 2^scale. */
static void check_exact(gradsan_stats stats, const exact_sums *exact, int scale, double bound) {
    double norm = sqrt((double)exact->value);
    double reference_norm = sqrt((double)exact->reference);
    double distance = sqrt((double)exact->difference);
    CHECK(is_close(stats.norm, ldexp(norm, scale), bound));
    CHECK(is_close(stats.reference_norm, ldexp(reference_norm, scale), bound));
    CHECK(is_close(stats.distance, ldexp(distance, scale), bound));
    CHECK(is_close(stats.error, distance / reference_norm, 2 * bound));
    CHECK(is_close(stats.norm_ratio, norm / reference_norm, 2 * bound));
    CHECK_NEAR(stats.cosine, (double)exact->dot / norm / reference_norm, 4 * bound);
    CHECK(stats.max_error == ldexp((double)exact->largest, scale));
    CHECK(stats.max_index == exact->position);
}

static void test_every_pair_of_dtypes(void) {
    for (int first = 0; first < GS_DTYPE_COUNT; first++) {
        for (int second = 0; second < GS_DTYPE_COUNT; second++) {
            exact_sums exact = {0};
            int64_t unequal = 0;
            for (int index = 0; index < 70; index++) {
                int64_t value = random_below(first == GRADSAN_BOOL ? 2 : 9);
                int64_t reference = random_below(second == GRADSAN_BOOL ? 2 : 9);
                value *= first < GRADSAN_UINT64 && index % 3 == 0 ? -1 : 1;
                reference *= second < GRADSAN_UINT64 && index % 5 == 0 ? -1 : 1;
                store(values, first, index, (double)value);
                store(references, second, index, (double)reference);
                add_exactly(&exact, value, reference, index);
                unequal += value != reference;
            }
            gradsan_stats stats = compare_vectors(values, first, references, second, 70);
            check_exact(stats, &exact, 0, NORM_BOUND_FLOAT64);
            CHECK(stats.unequal == (first >= GRADSAN_INT64 && second >= GRADSAN_INT64) * unequal);
        }
    }
}

/* Constant elements round the same way at every step, which is the worst case for a sum. */
static void check_error_bound(gradsan_dtype dtype, int scale, int64_t count, bool constant) {
    int64_t limit = (int64_t)1 << (gs_dtype(dtype)->digits - 1);
    int64_t value = 0;
    int64_t reference = 0;
    exact_sums exact = {0};
    for (int64_t index = 0; index < count; index++) {
        if (index == 0 || !constant) {
            value = random_below(1 << 30) * (limit >> 30) + random_below(limit / 2) + 1;
            reference = value - 1 - random_below(limit / 4);
            value >>= dtype == GRADSAN_FLOAT64 ? 0 : random_below(3);
        }
        store(values, dtype, index, ldexp((double)value, scale));
        store(references, dtype, index, ldexp((double)reference, scale));
        add_exactly(&exact, value, reference, index);
    }
    check_exact(compare_vectors(values, dtype, references, dtype, count), &exact, scale,
                dtype == GRADSAN_FLOAT64 ? NORM_BOUND_FLOAT64 : NORM_BOUND_FLOAT32);
}

static void test_error_bound_at_every_scale(void) {
    for (int scale = -149; scale <= 104; scale += 3) {
        check_error_bound(GRADSAN_FLOAT32, scale, 2500, scale % 2);
    }
    for (int scale = -1060; scale <= 960; scale += 23) {
        check_error_bound(GRADSAN_FLOAT64, scale, 2500, scale % 2);
    }
    for (int scale = -133; scale <= 120; scale += 23) {
        check_error_bound(GRADSAN_BFLOAT16, scale, 500, false);
    }
    check_error_bound(GRADSAN_FLOAT16, -24, 2500, false);
    check_error_bound(GRADSAN_FLOAT32, -23, LONGEST, true);
    check_error_bound(GRADSAN_FLOAT64, -52, LONGEST, false);
}

static void test_sides_of_unlike_size(void) {
    double tiny[] = {3e-300, 4e-300, 0, 0};
    double huge[] = {4e300, 3e300, 0, 0};
    gradsan_stats stats = compare_vectors(tiny, GRADSAN_FLOAT64, huge, GRADSAN_FLOAT64, 4);
    CHECK(is_close(stats.norm, 5e-300, 1e-15) && is_close(stats.cosine, 0.96, 1e-15));

    double top[] = {1.5e308, 1, 0, 0};
    double bottom[] = {-1.5e308, 1, 0, 0};
    stats = compare_vectors(top, GRADSAN_FLOAT64, bottom, GRADSAN_FLOAT64, 4);
    CHECK(stats.error == 2 && stats.cosine == -1 && stats.max_index == 0 && stats.inf == 0);

    float near[] = {1, 3e-30F, -0.0F, 0};
    float nearer[] = {1, 1e-30F, 0, 0};
    stats = compare_vectors(near, GRADSAN_FLOAT32, nearer, GRADSAN_FLOAT32, 4);
    CHECK(is_close(stats.distance, 2e-30, 1e-6) && stats.max_index == 1);

    float highest[] = {0, 3e38F, 0, 0};
    float lowest[] = {0, -3e38F, 0, 0};
    stats = compare_vectors(highest, GRADSAN_FLOAT32, lowest, GRADSAN_FLOAT32, 4);
    CHECK(is_close(stats.max_error, 6e38, 1e-6) && stats.max_index == 1 && stats.error == 2);
}

static void test_zeros_and_nothing(void) {
    float zeros[] = {0, -0.0F, 0, 0};
    float ones[] = {1, 1, 1, 1};
    gradsan_stats stats = compare_vectors(zeros, GRADSAN_FLOAT32, zeros, GRADSAN_FLOAT32, 4);
    CHECK(stats.error == 0 && isnan(stats.cosine) && isnan(stats.norm_ratio));
    stats = compare_vectors(ones, GRADSAN_FLOAT32, zeros, GRADSAN_FLOAT32, 4);
    CHECK(stats.error == INFINITY && stats.norm_ratio == INFINITY && stats.max_index == 0);
    stats = compare_vectors(ones, GRADSAN_FLOAT32, ones, GRADSAN_FLOAT32, 3);
    CHECK(stats.cosine == 1 && stats.norm_ratio == 1 && stats.max_index == -1);
    stats = compare_vectors(NULL, GRADSAN_FLOAT32, NULL, GRADSAN_INT8, 0);
    CHECK(stats.count == 0 && stats.error == 0 && stats.max_index == -1);
    CHECK(compare_list(NULL, 0, NULL));
}

static void test_nonfinite(void) {
    float value[] = {NAN, NAN, INFINITY, INFINITY, -INFINITY, 9, 3, 4};
    double reference[] = {NAN, 7, INFINITY, -INFINITY, NAN, INFINITY, 3, 0};
    gradsan_stats stats = compare_vectors(value, GRADSAN_FLOAT32, reference, GRADSAN_FLOAT64, 8);
    CHECK(stats.nan == 2 && stats.inf == 3 && stats.reference_nan == 2 && stats.reference_inf == 3);
    CHECK(stats.nonfinite_mismatches == 4 && stats.norm == 5 && stats.reference_norm == 3);
    CHECK(stats.max_error == 4 && stats.max_index == 7);
}

static void test_complex_and_long_integers(void) {
    float complexes[] = {1, 0, 5, 4, 0, NAN};
    double reals[] = {1, 2, 0};
    gradsan_stats stats = compare_vectors(complexes, GRADSAN_COMPLEX64, reals, GRADSAN_FLOAT64, 3);
    CHECK(stats.distance == 5 && stats.max_error == 5 && stats.max_index == 1 && stats.nan == 1);

    int64_t signed_ones[] = {INT64_MAX, 7, INT64_MAX - 3, -1};
    uint64_t unsigned_ones[] = {INT64_MAX, 7, INT64_MAX, UINT64_MAX};
    stats = compare_vectors(signed_ones, GRADSAN_INT64, unsigned_ones, GRADSAN_UINT64, 3);
    CHECK(stats.unequal == 1 && stats.distance == 3 && stats.max_index == 2);
    stats = compare_vectors(signed_ones, GRADSAN_INT64, unsigned_ones, GRADSAN_UINT64, 4);
    CHECK(stats.unequal == 2 && stats.max_error == 0x1p64);
}

/* The finite patterns go in together, as one that is not would keep them from the fast kernels.
 * Every `stride`-th of the others goes in alone, among zeros. */
static void check_every_pattern(gradsan_dtype dtype, int stride) {
    size_t size = (size_t)gs_dtype(dtype)->size;
    float *decoded = (float *)references;
    int64_t finite = 0;
    for (int pattern = 0; pattern < 1 << (8 * size); pattern++) {
        double number = pattern_value(dtype, pattern);
        if (isfinite(number)) {
            memcpy((char *)values + (size_t)finite * size, &pattern, size);
            decoded[finite++] = (float)number;
        } else if (!isnan(number) || size == 1 || pattern % stride == 0) {
            _Alignas(16) char alone[16] = {0};
            _Alignas(16) float zeros[4] = {0};
            memcpy(alone, &pattern, size);
            gradsan_stats stats = compare_vectors(alone, dtype, zeros, GRADSAN_FLOAT32, 4);
            CHECK(stats.nan == !!isnan(number) && stats.inf == !isnan(number) && stats.norm == 0);
        }
    }
    gradsan_stats stats = compare_vectors(values, dtype, decoded, GRADSAN_FLOAT32, finite);
    CHECK(stats.distance == 0 && stats.norm > 0 && stats.nan + stats.inf == 0);

    /* Against complex numbers, the same patterns take the careful path. */
    for (int64_t index = finite - 1; index >= 0; index--) {
        store(references, GRADSAN_COMPLEX64, index, decoded[index]);
    }
    stats = compare_vectors(values, dtype, references, GRADSAN_COMPLEX64, finite);
    CHECK(stats.distance == 0 && stats.norm > 0 && stats.nan + stats.inf == 0);
}

static void test_values(int nan_stride) {
    test_every_pair_of_dtypes();
    test_error_bound_at_every_scale();
    test_sides_of_unlike_size();
    test_zeros_and_nothing();
    test_nonfinite();
    test_complex_and_long_integers();
    for (int dtype = GRADSAN_FLOAT16; dtype <= GRADSAN_FLOAT8_E5M2FNUZ; dtype++) {
        check_every_pattern(dtype, nan_stride);
    }
}

#endif
