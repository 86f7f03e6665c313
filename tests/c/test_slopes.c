#include "check.h"
#include "judge/slopes.h"
#include "tensor/dtype.h"

enum { SAMPLES = 4 };

typedef struct outcome {
    gradsan_verdict verdict;
    bool tells;
    int rungs;
} outcome;

/* Differentiates a sine whose values carry this much noise, against a claim that is off. */
static outcome climb(gradsan_dtype dtype, double noise, double factor) {
    double measured[GS_SLOPE_RUNGS * SAMPLES], claimed[GS_SLOPE_RUNGS * SAMPLES];
    for (int i = 0; i < GS_SLOPE_RUNGS * SAMPLES; i++) {
        measured[i] = claimed[i] = NAN;
    }
    gs_slopes slopes = {measured, claimed, SAMPLES, dtype, GRADSAN_FLOAT32, 0};
    outcome result = {0};
    for (int32_t rung = 0; (rung = gs_slopes_next(&slopes)) >= 0; result.rungs++) {
        double step = gs_slope_step(dtype, rung);
        for (int i = 0; i < SAMPLES; i++) {
            double error = noise * sin(1e3 * (rung * SAMPLES + i + 1) * (i + 2));
            measured[rung * SAMPLES + i] = (sin(i + step) - sin(i - step) + error) / (2 * step);
            claimed[rung * SAMPLES + i] = factor * cos(i);
        }
    }
    gs_comparison *comparison = gs_comparison_new(GRADSAN_FLOAT32, GS_FLOOR_MEASURED);
    gs_slopes_offer(&slopes, comparison, gs_comparison_add(comparison, GRADSAN_FLOAT32, true), 1);
    result.verdict = gs_comparison_judge(comparison, NULL);
    result.tells = gs_comparison_tells(comparison, 0);
    gs_comparison_free(comparison);
    return result;
}

static void test_the_ladder(void) {
    outcome right = climb(GRADSAN_FLOAT32, 1e-7, 1);
    CHECK(right.verdict == GRADSAN_PASS && right.tells && right.rungs == 1);
    CHECK(climb(GRADSAN_FLOAT32, 1e-7, 1.02).verdict == GRADSAN_FAULT);
    CHECK(climb(GRADSAN_FLOAT64, 1e-16, 1.003).verdict == GRADSAN_WARN);
    CHECK(climb(GRADSAN_FLOAT32, 1e-7, 0).verdict == GRADSAN_FAULT);
    for (int power = -7; power <= 0; power++) {
        CHECK(climb(GRADSAN_FLOAT32, pow(10, power), 1).verdict == GRADSAN_PASS);
    }
    CHECK(!climb(GRADSAN_FLOAT32, 1, 1.5).tells);
}

static void test_staircases(void) {
    CHECK(!gs_is_piecewise_constant(&(gs_response){1, 0.9, 100, 100}));
    CHECK(gs_is_piecewise_constant(&(gs_response){0, 0, 0, 0}));
    CHECK(gs_is_piecewise_constant(&(gs_response){30, 1, 2, 100}));
    CHECK(gs_is_piecewise_constant(&(gs_response){0.2, 1, 100, 100}));
}

static void test_a_race_is_no_floor(void) {
    CHECK(gs_kernel_floor(0.01, 1e-7) == 0.01);
    CHECK(gs_kernel_floor(0.5, 0.5) == 0);
}

int main(void) {
    test_the_ladder();
    test_staircases();
    test_a_race_is_no_floor();
    return check_result();
}
