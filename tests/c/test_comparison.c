#include "base/error.h"
#include "evidence.h"
#include "judge/comparison.h"

static void offer(gs_comparison *comparison, int32_t tensor, gradsan_stats stats) {
    gs_comparison_offer(comparison, tensor, &stats);
}

static void widen(gs_comparison *comparison, int32_t tensor, gradsan_stats stats) {
    gs_comparison_widen(comparison, tensor, &stats);
}

/* Tensor 0 is a gradient. */
static gs_comparison *comparison_of_one(gradsan_dtype precision, gs_floor_source source,
                                        gradsan_stats stats) {
    gs_comparison *comparison = gs_comparison_new(precision, source);
    offer(comparison, gs_comparison_add(comparison, GRADSAN_FLOAT32, true), stats);
    return comparison;
}

static void test_the_closest_reference_counts(void) {
    gs_comparison *comparison =
        comparison_of_one(GRADSAN_BFLOAT16, GS_FLOOR_MEASURED, compare_pairs(1, 1, 1, INFINITY));
    offer(comparison, 0, off_by(0.5));
    CHECK(gs_comparison_judge(comparison, NULL) == GRADSAN_FAULT &&
          gs_comparison_error(comparison, 0) == 0.5);
    offer(comparison, 0, off_by(0.001));
    offer(comparison, 0, off_by(0.25));
    CHECK(gs_comparison_judge(comparison, NULL) == GRADSAN_PASS);
    CHECK_NEAR(gs_comparison_error(comparison, 0), 0.001, 1e-12);
    gs_comparison_free(comparison);
}

static void test_a_reference_of_nan_excuses_nothing(void) {
    gs_comparison *comparison =
        comparison_of_one(GRADSAN_BFLOAT16, GS_FLOOR_MEASURED, compare_pairs(1, NAN, 1, NAN));
    CHECK(gs_comparison_judge(comparison, NULL) == GRADSAN_INCONCLUSIVE);
    offer(comparison, 0, compare_pairs(1, NAN, 1, 1));
    offer(comparison, 0, compare_pairs(1, NAN, 1, NAN));
    CHECK(gs_comparison_judge(comparison, NULL) == GRADSAN_FAULT);
    widen(comparison, 0, compare_pairs(1, INFINITY, 1, 1));
    CHECK(gs_comparison_judge(comparison, NULL) == GRADSAN_INCONCLUSIVE);
    gs_comparison_free(comparison);
}

static double floor_of(gradsan_dtype precision, gs_floor_source source) {
    gs_comparison *comparison = comparison_of_one(precision, source, off_by(0));
    widen(comparison, 0, off_by(0x1p-10));
    widen(comparison, 0, off_by(0x1p-8));
    widen(comparison, 0, off_by(0x1p-9));
    gs_comparison_judge(comparison, NULL);
    double floor = gs_comparison_floor(comparison, 0);
    gs_comparison_free(comparison);
    return floor;
}

static void test_the_widest_floor_counts(void) {
    CHECK(floor_of(GRADSAN_FLOAT32, GS_FLOOR_MEASURED) == 0x1p-8 &&
          floor_of(GRADSAN_BFLOAT16, GS_FLOOR_SIMULATED) == 0x1p-8);
    CHECK(floor_of(GRADSAN_FLOAT32, GS_FLOOR_SIMULATED) > 0x1p-8);
}

static void test_only_gradients_lend_each_other_a_scale(void) {
    gs_comparison *comparison =
        comparison_of_one(GRADSAN_FLOAT32, GS_FLOOR_MEASURED, compare_pairs(1e-7, 0, 0, 0));
    offer(comparison, gs_comparison_add(comparison, GRADSAN_FLOAT32, false), off_by(0));
    CHECK(gs_comparison_judge(comparison, NULL) == GRADSAN_FAULT);
    offer(comparison, gs_comparison_add(comparison, GRADSAN_FLOAT32, true), off_by(0));
    CHECK(gs_comparison_judge(comparison, NULL) == GRADSAN_PASS);
    gs_comparison_free(comparison);
}

static void test_each_tensor_has_its_verdict(void) {
    enum { COUNT = 100 };
    gs_comparison *comparison = gs_comparison_new(GRADSAN_BFLOAT16, GS_FLOOR_MEASURED);
    for (int32_t i = 0; i < COUNT; i++) {
        CHECK(gs_comparison_add(comparison, GRADSAN_FLOAT32, true) == i);
    }
    offer(comparison, 0, off_by(0));
    offer(comparison, 1, off_by(0.02));
    offer(comparison, 2, compare_pairs(NAN, 1, NAN, 1));
    widen(comparison, 3, off_by(0.5));
    int8_t verdicts[COUNT];
    const int8_t expected[] = {GRADSAN_PASS, GRADSAN_WARN, GRADSAN_INCONCLUSIVE, -1, -1};
    CHECK(gs_comparison_judge(comparison, verdicts) == GRADSAN_WARN);
    CHECK(memcmp(verdicts, expected, sizeof expected) == 0);

    char note[500] = "missing";
    memset(note + strlen(note), '.', 400);
    gs_comparison_declare(comparison, COUNT - 1, GRADSAN_FAULT, note);
    offer(comparison, COUNT - 1, off_by(0));
    CHECK(gs_comparison_judge(comparison, verdicts) == GRADSAN_FAULT &&
          verdicts[COUNT - 1] == GRADSAN_FAULT);
    CHECK_HAS(comparison->tensors[COUNT - 1].judgement.note, "missing...");
    gs_comparison_free(comparison);
}

static void test_unknown_tensors_are_ignored(void) {
    gs_comparison *comparison = comparison_of_one(GRADSAN_FLOAT32, GS_FLOOR_MEASURED, off_by(0));
    CHECK(gs_comparison_add(comparison, (gradsan_dtype)99, true) == -1);
    for (int32_t tensor = -1; tensor <= 1; tensor += 2) {
        offer(comparison, tensor, off_by(1));
        widen(comparison, tensor, off_by(1));
        gs_comparison_declare(comparison, tensor, GRADSAN_FAULT, "missing");
        CHECK(isnan(gs_comparison_error(comparison, tensor)) &&
              isnan(gs_comparison_floor(comparison, tensor)));
    }
    CHECK(gs_comparison_judge(comparison, NULL) == GRADSAN_PASS);
    gs_comparison_free(comparison);
    gs_comparison_free(NULL);
}

static void test_float64_leaves_noise_where_all_cancels(void) {
    const double sizes[] = {1e-15, 1e-6};
    for (size_t i = 0; i < GS_COUNT(sizes); i++) {
        gradsan_stats stats = compare_pairs(sizes[i], 0, 0, -sizes[i]);
        gs_comparison *comparison = comparison_of_one(GRADSAN_FLOAT32, GS_FLOOR_OF_FLOAT64, stats);
        CHECK(gs_comparison_judge(comparison, NULL) == (i ? GRADSAN_FAULT : GRADSAN_PASS));
        gs_comparison_free(comparison);
    }
}

static void test_only_an_error_well_below_the_least_bar_is_clear(void) {
    for (int tenths = 1; tenths <= 20; tenths++) {
        gs_comparison *comparison =
            comparison_of_one(GRADSAN_BFLOAT16, GS_FLOOR_SIMULATED, off_by(tenths / 999.0));
        gs_comparison_assume_floor(comparison, 0, 0.01);
        CHECK(gs_comparison_judge(comparison, NULL) == GRADSAN_PASS &&
              gs_comparison_floor(comparison, 0) == 0.01);
        CHECK(gs_comparison_is_clear(comparison) == (tenths < 7));
        gs_comparison_free(comparison);
    }
}

int main(void) {
    test_only_an_error_well_below_the_least_bar_is_clear();
    test_float64_leaves_noise_where_all_cancels();
    test_the_closest_reference_counts();
    test_a_reference_of_nan_excuses_nothing();
    test_the_widest_floor_counts();
    test_only_gradients_lend_each_other_a_scale();
    test_each_tensor_has_its_verdict();
    test_unknown_tensors_are_ignored();
    return check_result();
}
