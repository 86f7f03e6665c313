#include "check.h"
#include "judge/convergence.h"
#include "model/random.h"

enum { SEEDS = 5, TRIALS = 4000 };

typedef struct training {
    double initial, final;
    double noise;      /* what one rounding does to the final loss */
    double harm;       /* added to the candidate's */
    bool skewed;       /* the noise is log-normal */
    bool steady_eager; /* the other runs scatter around eager, which has no noise of its own */
} training;

static double noise(const training *run, uint64_t *random) {
    double normal = gs_random_normal(random);
    return run->noise * (run->skewed ? exp(normal) : normal);
}

static double rate_of(const char *verdict, training run) {
    uint64_t random = 1;
    int count = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        gs_seed_losses seeds[SEEDS];
        for (int i = 0; i < SEEDS; i++) {
            double final = run.final + 0.01 * (run.initial - run.final) * gs_random_normal(&random);
            seeds[i].initial = run.initial;
            seeds[i].eager = final + (run.steady_eager ? 0 : noise(&run, &random));
            seeds[i].perturbed = final + noise(&run, &random);
            seeds[i].candidate = final + noise(&run, &random) + run.harm;
            seeds[i].control = NAN;
        }
        count += strcmp(gs_judge_convergence(seeds, NULL, SEEDS).verdict, verdict) == 0;
    }
    return (double)count / TRIALS;
}

static void check_same(training run) {
    double same = rate_of("same", run);
    double worse = rate_of("worse", run);
    /* Noise that often makes an effect of 10% leaves those runs undecided. */
    double least = run.noise < 0.05 ? 0.75 : 0.3;
    if (!CHECK(same >= least && worse <= 0.02)) {
        (void)fprintf(stderr, "%g to %g, noise %g: same %g, worse %g\n", run.initial, run.final,
                      run.noise, same, worse);
    }
}

static void test_rates(void) {
    const double curves[][2] = {{2.3, 0.5}, {2.3, 0}, {1, -3}, {-1, -2}, {1000, 999}, {2.3, 2.25}};
    const double noises[] = {0, 1e-7, 1e-3, 0.05};
    for (size_t i = 0; i < GS_COUNT(curves); i++) {
        training run = {.initial = curves[i][0], .final = curves[i][1]};
        for (size_t j = 0; j < GS_COUNT(noises); j++) {
            run.noise = noises[j];
            check_same(run);
            check_same((training){run.initial, run.final, run.noise, .skewed = true});
            check_same((training){run.initial, run.final, run.noise, .steady_eager = true});
        }
        double progress = run.initial - run.final;
        run.noise = 1e-7;
        run.harm = 3e-4 * progress;
        check_same(run);
        run.noise = 0.02 * progress;
        run.harm = 0.25 * progress;
        CHECK(rate_of("worse", run) >= 0.95);
        run.harm = -run.harm;
        CHECK(rate_of("better", run) >= 0.95);
    }
}

/* Eager goes from 2 to 0.5 on each seed, and one rounding moves that by 0.001. */
static gs_convergence judge(const double *candidate, size_t count, double first_perturbed) {
    gs_seed_losses seeds[SEEDS] = {{0}};
    for (size_t i = 0; i < count; i++) {
        seeds[i] = (gs_seed_losses){2, 0.5, i == 0 ? first_perturbed : 0.499, candidate[i], NAN};
    }
    return gs_judge_convergence(seeds, NULL, count);
}

static bool says(gs_convergence result, const char *verdict) {
    return strcmp(result.verdict, verdict) == 0;
}

static void test_figures(void) {
    gs_convergence steady = judge((double[]){0.6, 0.6, 0.6, 0.6, 0.6}, SEEDS, 0.501);
    CHECK(says(steady, "worse") && steady.low < 0.2 && steady.high > 0.2);
    CHECK_NEAR(steady.effect, 0.2, 1e-9);
    CHECK_NEAR(steady.yardstick, 0.002, 1e-9);
    CHECK(says(judge((double[]){0.55, 0.6, 0.58, 3, 0.7}, SEEDS, 0.501), "worse"));
    CHECK(says(judge((double[]){0.4, 0.6, 0.45, 0.58, 0.5}, SEEDS, 0.501), "undecided"));
    CHECK(says(judge((double[]){0.6}, 1, 0.501), "undecided"));
    CHECK(says(judge(NULL, 0, 0.501), "undecided"));
    const gs_seed_losses zeros[2] = {{0}};
    CHECK(says(gs_judge_convergence(zeros, NULL, 2), "undecided"));
}

static void test_divergence(void) {
    const double lost[] = {NAN, INFINITY, -INFINITY, 1e6};
    for (size_t i = 0; i < GS_COUNT(lost); i++) {
        const double once[] = {0.5, 0.5, lost[i], 0.5, 0.5};
        const double always[] = {lost[i], lost[i], lost[i], lost[i], lost[i]};
        CHECK(says(judge(once, SEEDS, 0.501), "worse"));
        CHECK(says(judge(always, 1, 0.501), "worse"));
        CHECK(says(judge(once, SEEDS, NAN), "undecided"));
        CHECK(says(judge(always, SEEDS, NAN), "worse"));
        CHECK(says(judge(always, 1, NAN), "undecided"));
    }
    CHECK(says(judge((double[]){NAN, 0.5, 0.5, 0.5, 0.5}, SEEDS, 1e6), "same"));
}

/* Every seed ends alike, as on one batch with fixed weights. Eager ends at 1 by its own measure and
 * at 1.3 without rounding. Each pair is a candidate's loss and the control's. */
static gs_convergence judge_twice(const double *rounded, const double *unrounded) {
    gs_seed_losses first[SEEDS];
    gs_seed_losses second[SEEDS];
    for (size_t i = 0; i < SEEDS; i++) {
        first[i] = (gs_seed_losses){4, 1, 1.001, rounded[0], rounded[1]};
        second[i] = (gs_seed_losses){4, 1.3, 1.301, unrounded[0], unrounded[1]};
    }
    return gs_judge_convergence(first, second, SEEDS);
}

static void test_rounding_favours_its_own_weights(void) {
    const struct {
        double rounded[2], unrounded[2];
        const char *verdict;
    } cases[] = {
        {{1.08, 1.08}, {1.3, 1.1}, "same"},    /* it has another rounding */
        {{1.08, 1.08}, {1.4, 1.1}, "same"},    /* which is unlucky */
        {{0.92, 0.92}, {1.2, 1.2}, "same"},    /* it has no rounding */
        {{1.2, 1.2}, {1.3, 1.1}, "undecided"}, /* too far to be the same */
        {{1.1, 1.2}, {1.6, 1.1}, "worse"},     /* rounding hides most of the harm */
        {{1.0, 1.2}, {1.6, 1.1}, "undecided"}, /* or all of it */
        {{0.8, 0.9}, {0.9, 1.1}, "better"},
        {{1.2, NAN}, {1.3, NAN}, "undecided"}, /* there is no control */
        {{1.2, NAN}, {1.4, NAN}, "worse"},
        {{1.0, NAN}, {1.4, NAN}, "same"},
        {{9.0, 1.2}, {1.3, 1.1}, "undecided"}, /* it diverged by eager's measure alone */
        {{9.0, 1.2}, {9.0, 1.1}, "worse"},
        {{NAN, 1.2}, {1.3, 1.1}, "worse"},
    };
    for (size_t i = 0; i < GS_COUNT(cases); i++) {
        if (!CHECK(says(judge_twice(cases[i].rounded, cases[i].unrounded), cases[i].verdict))) {
            (void)fprintf(stderr, "case %zu\n", i);
        }
    }
    gs_convergence other = judge_twice((double[]){1.25, 1.2}, (double[]){1.3, 1.1});
    CHECK_NEAR(other.effect, 0.25, 1e-9);
    CHECK_NEAR(other.yardstick, 0.2, 1e-9);

    const gs_seed_losses harmed[2] = {{4, 1, 1, 2, NAN}, {4, 1, 1, 2, NAN}};
    const gs_seed_losses unknown[2] = {{4, NAN, NAN, NAN, NAN}, {4, NAN, NAN, NAN, NAN}};
    CHECK(says(gs_judge_convergence(harmed, unknown, 2), "worse"));
}

static void test_when_a_control_is_needed(void) {
    const gs_seed_losses apart = {4, 1, 1, 1.2, NAN};
    CHECK(gs_convergence_needs_control(&apart, 1.3));
    CHECK(!gs_convergence_needs_control(&apart, 1 + 1e-7));
    CHECK(!gs_convergence_needs_control(&apart, NAN));
    CHECK(!gs_convergence_needs_control(&(gs_seed_losses){4, 1, 1, 1.001, NAN}, 1.3));
    CHECK(!gs_convergence_needs_control(&(gs_seed_losses){4, 1, 1, NAN, NAN}, 1.3));
}

int main(void) {
    test_rates();
    test_figures();
    test_divergence();
    test_rounding_favours_its_own_weights();
    test_when_a_control_is_needed();
    return check_result();
}
