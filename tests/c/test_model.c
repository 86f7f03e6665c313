#include "check.h"
#include "model/model.h"
#include "model/random.h"

enum { BATCH = 3, IN = 2, OUT = 4, HEIGHT = 5, WIDTH = 4, KERNEL = 3 };
enum { INPUTS = BATCH * IN * HEIGHT * WIDTH, WEIGHTS = OUT * IN * KERNEL * KERNEL };

/* The weights and then the biases, so that one loop covers both. */
static float parameters[WEIGHTS + OUT];
static double gradient[WEIGHTS + OUT];
static float input[INPUTS];
static const int64_t targets[BATCH] = {0, 37, 79};
static const gs_model_problem problem = {
    input, parameters, parameters + WEIGHTS, targets, BATCH, IN, OUT, HEIGHT, WIDTH, KERNEL};

static void draw(double offset) {
    uint64_t random = 1;
    gs_random_fill(&random, input, INPUTS, 0, 1);
    gs_random_fill(&random, parameters, WEIGHTS, 0, 0.4);
    gs_random_fill(&random, parameters + WEIGHTS, OUT, offset, 1);
}

static double run(int policy) {
    double loss = NAN;
    CHECK(gs_model_run(&problem, policy, &loss, gradient, gradient + WEIGHTS, NULL));
    return loss;
}

static void test_rounding(void) {
    CHECK(gs_model_bfloat16(1001.9F) == 1000 && gs_model_bfloat16(-1002.1F) == -1004);
    CHECK(gs_model_bfloat16(1002) == 1000 && gs_model_bfloat16(1006) == 1008);
    CHECK(gs_model_bfloat16(0x1p-134F) == 0 && gs_model_bfloat16(0x3p-134F) == 0x1p-132F);
    CHECK(gs_model_bfloat16(0x1.FFp127F) == INFINITY && isnan(gs_model_bfloat16(NAN)));
}

static void test_finite_differences(void) {
    draw(0);
    for (size_t i = 0; i < GS_COUNT(parameters); i++) {
        float value = parameters[i];
        double above = parameters[i] = value + 1e-4F;
        double loss_above = run(GS_MODEL_EXACT);
        double below = parameters[i] = value - 1e-4F;
        double slope = (loss_above - run(GS_MODEL_EXACT)) / (above - below);
        parameters[i] = value;
        run(GS_MODEL_EXACT);
        CHECK_NEAR(gradient[i], slope, 1e-6);
    }
}

/* The loss ignores a common shift of the logits, so true bias gradients sum to 0. */
static double bias_gradient_sum(int policy) {
    run(policy);
    double sum = 0;
    for (int i = 0; i < OUT; i++) {
        sum += gradient[WEIGHTS + i];
    }
    return sum;
}

static void test_only_split_rounding_breaks_the_sum_and_only_at_an_offset(void) {
    draw(0);
    for (int policy = 0; policy < GS_MODEL_POLICIES; policy++) {
        CHECK_NEAR(bias_gradient_sum(policy), 0, 0.01);
    }
    draw(1000);
    CHECK_NEAR(bias_gradient_sum(0), 0, 0.01);
    CHECK_NEAR(bias_gradient_sum(GS_MODEL_EAGER), 0, 0.01);
    /* With so few images their errors can cancel under one policy, but not under most. */
    int broken = 0;
    for (int policy = 1; policy < GS_MODEL_EAGER; policy++) {
        broken += fabs(bias_gradient_sum(policy)) > 0.1;
    }
    CHECK(broken > 3);
}

static void check_refused(gs_model_problem bad, int policy, const char *cause) {
    double loss = 0;
    gradsan_error error = {0};
    CHECK(!gs_model_run(&bad, policy, &loss, gradient, gradient + WEIGHTS, &error));
    CHECK(strstr(error.message, cause));
}

static void test_bad_problems(void) {
    check_refused(problem, 9, "policy 9");
    gs_model_problem bad = problem;
    bad.height = 4;
    check_refused(bad, 0, "target 79");
    bad.height = INT64_MAX;
    check_refused(bad, 0, "at most");
    bad.height = 0;
    check_refused(bad, 0, "positive");
    bad.input = NULL;
    check_refused(bad, 0, "missing");
    CHECK(!gs_model_policy_name(-1) && !gs_model_policy_name(GS_MODEL_POLICIES));
}

int main(void) {
    test_rounding();
    test_finite_differences();
    test_only_split_rounding_breaks_the_sum_and_only_at_an_offset();
    test_bad_problems();
    return check_result();
}
