/* The statistics on the CPU, with every instruction set that this one runs. */
#include <fenv.h>

#include "stats/cpu/kernels.h"
#include "stats_layouts.h"

static void test_threads_change_no_bit(void) {
    const int64_t count = ARENA_BYTES / sizeof(float);
    for (int64_t index = 0; index < count; index++) {
        ((float *)arenas[0].start)[index] = (float)random_below(1 << 24) * 0x1p-20F;
        ((float *)arenas[1].start)[index] = (float)random_below(1 << 24) * 0x1p-21F;
    }
    const char *const threads[] = {"1", "2", "7"};
    gradsan_stats stats[3];
    for (int trial = 0; trial < 3; trial++) {
        setenv("GRADSAN_THREADS", threads[trial], 1);
        stats[trial] = compare_vectors(arenas[0].start, GRADSAN_FLOAT32, arenas[1].start,
                                       GRADSAN_FLOAT32, count);
        CHECK(stats[trial].norm > 0 && same_bits(&stats[0], &stats[trial]));
    }
    unsetenv("GRADSAN_THREADS");
}

static void test_callers_rounding_is_kept_out(void) {
    float value[] = {0.1F, 0.7F, 0.3F};
    float reference[] = {0.9F, 0.2F, 0.6F};
    gradsan_stats usual = compare_vectors(value, GRADSAN_FLOAT32, reference, GRADSAN_FLOAT32, 3);
    fesetround(FE_UPWARD);
    gradsan_stats upward = compare_vectors(value, GRADSAN_FLOAT32, reference, GRADSAN_FLOAT32, 3);
    CHECK(same_bits(&usual, &upward) && fegetround() == FE_UPWARD);
    fesetround(FE_TONEAREST);
}

static void test_append(void) {
    const double value[] = {0, 0, 3e200, NAN, -4e200, 1e200, 6e200};
    const double reference[] = {0, 2e200, 1e200, 1, 1e200, INFINITY, 1e200};
    gradsan_stats whole = compare_vectors(value, GRADSAN_FLOAT64, reference, GRADSAN_FLOAT64, 7);
    for (int cut = 0; cut <= 7; cut++) {
        gradsan_stats head =
            compare_vectors(value, GRADSAN_FLOAT64, reference, GRADSAN_FLOAT64, cut);
        gradsan_stats tail = compare_vectors(value + cut, GRADSAN_FLOAT64, reference + cut,
                                             GRADSAN_FLOAT64, 7 - cut);
        gradsan_stats total = {0};
        gs_stats_append(&total, &head);
        gs_stats_append(&total, &tail);
        CHECK(total.count == 7 && total.max_index == whole.max_index);
        CHECK(total.nan == 1 && total.reference_inf == 1 && total.nonfinite_mismatches == 2);
        CHECK(is_close(total.cosine, whole.cosine, 1e-14));
        CHECK(is_close(total.error, whole.error, 1e-14));
        CHECK(is_close(total.norm_ratio, whole.norm_ratio, 1e-14));
    }
}

static void check_refused(gradsan_view value, const char *cause) {
    gradsan_view reference = gradsan_vector(references, GRADSAN_FLOAT32, 2);
    gradsan_stats stats;
    gradsan_error error = {0};
    CHECK(!gradsan_compare(&value, &reference, &stats, &error));
    CHECK(error.status == GRADSAN_BAD_ARGUMENT && strstr(error.message, cause));
    CHECK(!gradsan_compare(&value, &reference, &stats, NULL));
}

static void test_refusals(void) {
    check_refused(gradsan_vector(values, GRADSAN_FLOAT32, 3), "shape [3], but the reference");
    check_refused(gradsan_vector(values, GRADSAN_FLOAT32, -2), "negative size");
    check_refused(gradsan_vector(values, (gradsan_dtype)GS_DTYPE_COUNT, 2), "unknown dtype");
    check_refused(gradsan_vector(NULL, GRADSAN_FLOAT32, 2), "NULL");
    check_refused((gradsan_view){.data = values, .rank = GRADSAN_MAX_RANK + 1}, "rank 17");
    check_refused((gradsan_view){values, GRADSAN_FLOAT32, 1, {2}, {INT64_MIN}}, "overflow");
    check_refused((gradsan_view){values, GRADSAN_BOOL, 2, {1LL << 40, 1LL << 40}, {0}}, "overflow");
    CHECK(!gradsan_compare(NULL, NULL, NULL, NULL));

    setenv("GRADSAN_THREADS", "many", 1);
    check_refused(gradsan_vector(values, GRADSAN_FLOAT32, 2), "GRADSAN_THREADS is 'many'");
    unsetenv("GRADSAN_THREADS");
    setenv("GRADSAN_ISA", "mmx", 1);
    check_refused(gradsan_vector(values, GRADSAN_FLOAT32, 2), "GRADSAN_ISA is 'mmx'");
    unsetenv("GRADSAN_ISA");
}

static void test_boxes_in_any_order(void) {
    const double right[] = {1, 1, 1, 1};
    const double columns[] = {1, 1, 9, 1};
    gradsan_stats parts[] = {compare_vectors(right, GRADSAN_FLOAT64, right, GRADSAN_FLOAT64, 2),
                             compare_vectors(columns, GRADSAN_FLOAT64, right, GRADSAN_FLOAT64, 4)};
    const int64_t shape[] = {2, 3};
    gradsan_stats total = {0};
    gs_stats_add_box(&total, &parts[0], 2, shape, (int64_t[]){0, 0}, (int64_t[]){2, 1});
    gs_stats_add_box(&total, &parts[1], 2, shape, (int64_t[]){0, 1}, shape);
    CHECK(total.count == 6 && total.max_index == 4 && total.distance == 8);
}

int main(void) {
    compare_list = gs_compare_list;
    for (const gs_kernels *const *set = gs_kernel_sets; *set; set++) {
        bool supported = (*set)->is_supported();
        printf("%s: %s\n", (*set)->name, supported ? "testing" : "skipped, as this CPU lacks it");
        if (supported) {
            setenv("GRADSAN_ISA", (*set)->name, 1);
            CHECK(gs_choose_kernels(NULL) == *set);
            test_values(1);
            test_layouts(2 * GS_GRAIN + 1);
        }
    }
    unsetenv("GRADSAN_ISA");
    test_threads_change_no_bit();
    test_callers_rounding_is_kept_out();
    test_append();
    test_boxes_in_any_order();
    test_refusals();
    return check_result();
}
