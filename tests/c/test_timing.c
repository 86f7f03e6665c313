#include "check.h"
#include "judge/timing.h"
#include "model/random.h"

enum { MOST_PAIRS = 2000, TRIALS = 2000 };

/* The ratios are 1..pairs, so the interval's ends are its ranks. */
static gs_timing judge_ranks(size_t pairs) {
    static double baseline[MOST_PAIRS];
    static double candidate[MOST_PAIRS];
    for (size_t i = 0; i < pairs; i++) {
        baseline[i] = 2;
        candidate[i] = 2 * (double)(pairs - i);
    }
    gs_timing timing = {0};
    CHECK(gs_judge_timing(baseline, candidate, pairs, &timing, NULL));
    return timing;
}

static void test_ranks_are_the_sign_tests(void) {
    gs_timing five = judge_ranks(5);
    CHECK(five.ratio == 3 && five.low == 0 && isinf(five.high) && !five.measurable);
    const size_t ranks[][2] = {{6, 1}, {9, 2}, {20, 6}, {100, 40}, {2000, 956}};
    for (size_t i = 0; i < GS_COUNT(ranks); i++) {
        gs_timing timing = judge_ranks(ranks[i][0]);
        CHECK(timing.low == (double)ranks[i][1]);
        CHECK(timing.high == (double)(ranks[i][0] + 1 - ranks[i][1]));
    }
}

/* 1% of jitter, and one step in ten is interrupted. */
static double disturbance(uint64_t *random) {
    double jitter = exp(0.01 * gs_random_normal(random));
    return gs_random_uniform(random) < 0.1 ? jitter / gs_random_uniform(random) : jitter;
}

static void check_rates(double ratio, double least_measurable, double most_measurable) {
    uint64_t random = 1;
    int covered = 0;
    int measurable = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double baseline[40];
        double candidate[40];
        for (size_t i = 0; i < GS_COUNT(baseline); i++) {
            double drift = 1 + (double)i / 10;
            baseline[i] = drift * disturbance(&random);
            candidate[i] = drift * ratio * disturbance(&random);
        }
        gs_timing timing = {0};
        CHECK(gs_judge_timing(baseline, candidate, GS_COUNT(baseline), &timing, NULL));
        covered += timing.low <= ratio && ratio <= timing.high;
        measurable += timing.measurable;
    }
    CHECK(covered >= 0.95 * TRIALS);
    CHECK(measurable >= least_measurable * TRIALS && measurable <= most_measurable * TRIALS);
}

static void test_bad_times(void) {
    const double good[] = {1, 1};
    const double bad[] = {0, -1, NAN, INFINITY};
    gs_timing timing = {0};
    gradsan_error error = {0};
    CHECK(!gs_judge_timing(good, good, 0, &timing, &error));
    for (size_t i = 0; i < GS_COUNT(bad); i++) {
        CHECK(!gs_judge_timing(good, (double[]){1, bad[i]}, 2, &timing, &error));
        CHECK(strstr(error.message, "pair 1"));
    }
}

int main(void) {
    test_ranks_are_the_sign_tests();
    check_rates(1, 0, 0.05);
    check_rates(1.03, 0.95, 1);
    check_rates(0.97, 0.95, 1);
    test_bad_times();
    return check_result();
}
