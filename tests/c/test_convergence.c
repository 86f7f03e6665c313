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
        }
        count += strcmp(gs_judge_convergence(seeds, SEEDS).verdict, verdict) == 0;
    }
    return (double)count / TRIALS;
}

static void check_same(training run) {
    double same = rate_of("same", run);
    double worse = rate_of("worse", run);
    if (!CHECK(same >= 0.75 && worse <= 0.02)) {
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
        seeds[i] = (gs_seed_losses){2, 0.5, i == 0 ? first_perturbed : 0.499, candidate[i]};
    }
    return gs_judge_convergence(seeds, count);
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
    CHECK(says(gs_judge_convergence(zeros, 2), "undecided"));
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

int main(void) {
    test_rates();
    test_figures();
    test_divergence();
    return check_result();
}
