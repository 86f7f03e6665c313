#include "base/error.h"
#include "evidence.h"
#include "judge/trial.h"

static void offer(gs_trial *trial, int32_t tensor, gradsan_stats stats) {
    gs_trial_offer(trial, tensor, &stats);
}

static void widen(gs_trial *trial, int32_t tensor, gradsan_stats stats) {
    gs_trial_widen(trial, tensor, &stats);
}

/* Tensor 0 is a gradient. */
static gs_trial *trial_of_one(gradsan_dtype precision, gs_floor_source source,
                              gradsan_stats stats) {
    gs_trial *trial = gs_trial_new(precision, source);
    offer(trial, gs_trial_add(trial, GRADSAN_FLOAT32, true), stats);
    return trial;
}

static void test_the_closest_reference_counts(void) {
    gs_trial *trial =
        trial_of_one(GRADSAN_BFLOAT16, GS_FLOOR_MEASURED, compare_pairs(1, 1, 1, INFINITY));
    offer(trial, 0, off_by(0.5));
    CHECK(gs_trial_judge(trial, NULL) == GRADSAN_FAULT && gs_trial_error(trial, 0) == 0.5);
    offer(trial, 0, off_by(0.001));
    offer(trial, 0, off_by(0.25));
    CHECK(gs_trial_judge(trial, NULL) == GRADSAN_PASS);
    CHECK_NEAR(gs_trial_error(trial, 0), 0.001, 1e-12);
    gs_trial_free(trial);
}

static void test_a_reference_of_nan_excuses_nothing(void) {
    gs_trial *trial =
        trial_of_one(GRADSAN_BFLOAT16, GS_FLOOR_MEASURED, compare_pairs(1, NAN, 1, NAN));
    CHECK(gs_trial_judge(trial, NULL) == GRADSAN_INCONCLUSIVE);
    offer(trial, 0, compare_pairs(1, NAN, 1, 1));
    offer(trial, 0, compare_pairs(1, NAN, 1, NAN));
    CHECK(gs_trial_judge(trial, NULL) == GRADSAN_FAULT);
    widen(trial, 0, compare_pairs(1, INFINITY, 1, 1));
    CHECK(gs_trial_judge(trial, NULL) == GRADSAN_INCONCLUSIVE);
    gs_trial_free(trial);
}

static double floor_of(gradsan_dtype precision, gs_floor_source source) {
    gs_trial *trial = trial_of_one(precision, source, off_by(0));
    widen(trial, 0, off_by(0x1p-10));
    widen(trial, 0, off_by(0x1p-8));
    widen(trial, 0, off_by(0x1p-9));
    gs_trial_judge(trial, NULL);
    double floor = gs_trial_floor(trial, 0);
    gs_trial_free(trial);
    return floor;
}

static void test_the_widest_floor_counts(void) {
    CHECK(floor_of(GRADSAN_FLOAT32, GS_FLOOR_MEASURED) == 0x1p-8 &&
          floor_of(GRADSAN_BFLOAT16, GS_FLOOR_SIMULATED) == 0x1p-8);
    CHECK(floor_of(GRADSAN_FLOAT32, GS_FLOOR_SIMULATED) > 0x1p-8);
}

static void test_only_gradients_lend_each_other_a_scale(void) {
    gs_trial *trial =
        trial_of_one(GRADSAN_FLOAT32, GS_FLOOR_MEASURED, compare_pairs(1e-7, 0, 0, 0));
    offer(trial, gs_trial_add(trial, GRADSAN_FLOAT32, false), off_by(0));
    CHECK(gs_trial_judge(trial, NULL) == GRADSAN_FAULT);
    offer(trial, gs_trial_add(trial, GRADSAN_FLOAT32, true), off_by(0));
    CHECK(gs_trial_judge(trial, NULL) == GRADSAN_PASS);
    gs_trial_free(trial);
}

static void test_each_tensor_has_its_verdict(void) {
    enum { COUNT = 100 };
    gs_trial *trial = gs_trial_new(GRADSAN_BFLOAT16, GS_FLOOR_MEASURED);
    for (int32_t i = 0; i < COUNT; i++) {
        CHECK(gs_trial_add(trial, GRADSAN_FLOAT32, true) == i);
    }
    offer(trial, 0, off_by(0));
    offer(trial, 1, off_by(0.02));
    offer(trial, 2, compare_pairs(NAN, 1, NAN, 1));
    widen(trial, 3, off_by(0.5));
    int8_t verdicts[COUNT];
    const int8_t expected[] = {GRADSAN_PASS, GRADSAN_WARN, GRADSAN_INCONCLUSIVE, -1, -1};
    CHECK(gs_trial_judge(trial, verdicts) == GRADSAN_WARN);
    CHECK(memcmp(verdicts, expected, sizeof expected) == 0);

    char note[500] = "missing";
    memset(note + strlen(note), '.', 400);
    gs_trial_declare(trial, COUNT - 1, GRADSAN_FAULT, note);
    offer(trial, COUNT - 1, off_by(0));
    CHECK(gs_trial_judge(trial, verdicts) == GRADSAN_FAULT && verdicts[COUNT - 1] == GRADSAN_FAULT);
    CHECK_HAS(trial->tensors[COUNT - 1].judgement.note, "missing...");
    gs_trial_free(trial);
}

static void test_unknown_tensors_are_ignored(void) {
    gs_trial *trial = trial_of_one(GRADSAN_FLOAT32, GS_FLOOR_MEASURED, off_by(0));
    CHECK(gs_trial_add(trial, (gradsan_dtype)99, true) == -1);
    for (int32_t tensor = -1; tensor <= 1; tensor += 2) {
        offer(trial, tensor, off_by(1));
        widen(trial, tensor, off_by(1));
        gs_trial_declare(trial, tensor, GRADSAN_FAULT, "missing");
        CHECK(isnan(gs_trial_error(trial, tensor)) && isnan(gs_trial_floor(trial, tensor)));
    }
    CHECK(gs_trial_judge(trial, NULL) == GRADSAN_PASS);
    gs_trial_free(trial);
    gs_trial_free(NULL);
}

static void test_float64_leaves_noise_where_all_cancels(void) {
    const double sizes[] = {1e-15, 1e-6};
    for (size_t i = 0; i < GS_COUNT(sizes); i++) {
        gradsan_stats stats = compare_pairs(sizes[i], 0, 0, -sizes[i]);
        gs_trial *trial = trial_of_one(GRADSAN_FLOAT32, GS_FLOOR_OF_FLOAT64, stats);
        CHECK(gs_trial_judge(trial, NULL) == (i ? GRADSAN_FAULT : GRADSAN_PASS));
        gs_trial_free(trial);
    }
}

static void test_only_an_error_well_below_the_least_bar_is_clear(void) {
    for (int tenths = 1; tenths <= 20; tenths++) {
        gs_trial *trial =
            trial_of_one(GRADSAN_BFLOAT16, GS_FLOOR_SIMULATED, off_by(tenths / 999.0));
        gs_trial_assume_floor(trial, 0, 0.01);
        CHECK(gs_trial_judge(trial, NULL) == GRADSAN_PASS && gs_trial_floor(trial, 0) == 0.01);
        CHECK(gs_trial_is_clear(trial) == (tenths < 7));
        gs_trial_free(trial);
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
