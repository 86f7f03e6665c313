#include "evidence.h"
#include "judge/verdict.h"

static gs_evidence in_float32(gradsan_stats stats) {
    return (gs_evidence){.stats = stats, .dtype = GRADSAN_FLOAT32, .precision = GRADSAN_FLOAT32};
}

static bool is_judged(gs_evidence evidence, gradsan_verdict verdict, const char *note) {
    gs_judgement judgement = gs_judge(&evidence);
    return judgement.verdict == verdict &&
           (note ? judgement.note && strstr(judgement.note, note) : !judgement.note);
}

static void test_the_bars_at_their_edges(double scale) {
    static const struct {
        gradsan_dtype precision;
        double floor, warn, fault;
    } BARS[] = {
        {GRADSAN_BFLOAT16, 0, 0.01, 0.05},   {GRADSAN_FLOAT16, 0, 0.01, 0.05},
        {GRADSAN_FLOAT32, 0, 0.001, 0.01},   {GRADSAN_FLOAT64, 0, 1e-5, 1e-3},
        {GRADSAN_BFLOAT16, 0.02, 0.08, 0.2}, {GRADSAN_FLOAT32, 0.02, 0.08, 0.2},
    };
    const gradsan_verdict expected[] = {GRADSAN_PASS, GRADSAN_WARN, GRADSAN_WARN, GRADSAN_FAULT};
    for (size_t row = 0; row < sizeof BARS / sizeof *BARS; row++) {
        for (int edge = 0; edge < 4; edge++) {
            double error =
                (edge < 2 ? BARS[row].warn : BARS[row].fault) * (edge % 2 ? 1.001 : 0.999);
            gradsan_stats stats = compare_pairs(scale, error * scale, scale, 0);
            CHECK(gradsan_judge(&stats, BARS[row].floor, BARS[row].precision) == expected[edge]);
        }
    }
}

static void test_the_floor_is_at_least_one_rounding(void) {
    gradsan_stats stats = off_by(0.1);
    CHECK(gradsan_judge(&stats, 0, GRADSAN_FLOAT8_E5M2) == GRADSAN_PASS);
    CHECK(gradsan_judge(&stats, 0, GRADSAN_BFLOAT16) == GRADSAN_FAULT);
    gradsan_stats noise = compare_pairs(1e-9, 0, 0, 0);
    CHECK(gradsan_judge(&noise, 1, GRADSAN_FLOAT32) == GRADSAN_PASS);
}

static void test_gradients_that_are_zero(double scale) {
    CHECK(is_judged(in_float32(compare_pairs(0, 0, 0, 0)), GRADSAN_PASS, NULL));
    gs_evidence lost = in_float32(compare_pairs(0, 0, scale, scale));
    lost.peer_scale = 1000 * scale;
    CHECK(is_judged(lost, GRADSAN_FAULT, NULL) && gs_judge(&lost).error == 1);

    gs_evidence noise = in_float32(compare_pairs(1e-7 * scale, 0, 0, 1e-17 * scale));
    noise.peer_scale = scale;
    CHECK(is_judged(noise, GRADSAN_PASS, "rounding noise"));
    gs_evidence invented = in_float32(compare_pairs(0.1 * scale, 0, 0, 0));
    invented.peer_scale = scale;
    CHECK(is_judged(invented, GRADSAN_FAULT, "reference is 0"));
    invented.floor = 0.1 * scale;
    CHECK(is_judged(invented, GRADSAN_PASS, "reference is 0"));
}

static void test_a_pass_under_a_wide_floor_tells_only_of_what_is_near_or_zero(void) {
    static const struct {
        double error, floor, peers;
        bool telling;
    } ROWS[] = {{0.5, 0.2, 1, false},    {0.5, 0.2, 1000, false}, {0.01, 0.2, 1, true},
                {0.5, 1, 10, false},     {0.5, 1, 1000, true},    {1e4, 1e4, 1, true},
                {0.35, 0.2, 1e6, false}, {0.35, 0.2, 1e8, true}};
    for (size_t row = 0; row < sizeof ROWS / sizeof *ROWS; row++) {
        gs_evidence evidence = in_float32(off_by(ROWS[row].error));
        evidence.floor = ROWS[row].floor;
        evidence.peer_scale = ROWS[row].peers;
        gs_judgement judgement = gs_judge(&evidence);
        CHECK(judgement.verdict == GRADSAN_PASS && judgement.telling == ROWS[row].telling);
        evidence.has_exact_norm = true;
        CHECK(gs_judge(&evidence).telling == (ROWS[row].telling || ROWS[row].floor >= 1));
    }
}

static void test_nan_and_infinity(void) {
    static const struct {
        double a, b, c, d;
        gradsan_verdict verdict;
        const char *note;
    } CASES[] = {
        {1, NAN, 1, 1, GRADSAN_FAULT, "where the reference is finite"},
        {1, INFINITY, 1, 1, GRADSAN_FAULT, "where the reference is finite"},
        {1, 1, 1, NAN, GRADSAN_FAULT, "finite, where the reference is NaN"},
        {1, 1, 1, -INFINITY, GRADSAN_FAULT, "finite, where the reference is NaN"},
        {1, INFINITY, 1, -INFINITY, GRADSAN_FAULT, "in other places"},
        {1, NAN, 1, INFINITY, GRADSAN_FAULT, "in other places"},
        {1, NAN, 1, NAN, GRADSAN_INCONCLUSIVE, "NaN on both sides"},
        {NAN, NAN, 1, NAN, GRADSAN_INCONCLUSIVE, "NaN on both sides"},
        {2, NAN, 1, NAN, GRADSAN_FAULT, NULL},
        {1, -INFINITY, 1, -INFINITY, GRADSAN_PASS, NULL},
        {INFINITY, INFINITY, INFINITY, INFINITY, GRADSAN_INCONCLUSIVE, "infinite on both sides"},
        {0, 0, 1.7e308, 1.7e308, GRADSAN_INCONCLUSIVE, "norm overflows"},
    };
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        gradsan_stats stats = compare_pairs(CASES[i].a, CASES[i].b, CASES[i].c, CASES[i].d);
        CHECK(is_judged(in_float32(stats), CASES[i].verdict, CASES[i].note));
    }
    gs_evidence overflow = in_float32(compare_pairs(1, INFINITY, 1, 1));
    overflow.floor_overflows = true;
    CHECK(is_judged(overflow, GRADSAN_INCONCLUSIVE, "overflows its dtype"));
}

/* Of 1000 indices, `flipped` differ by 1, which a float64 would not even see. */
static gradsan_verdict judge_indices(int flipped, double floor, gradsan_dtype precision) {
    int64_t sides[2][1000];
    for (int i = 0; i < 1000; i++) {
        sides[0][i] = INT64_MAX - (i < flipped);
        sides[1][i] = INT64_MAX;
    }
    gs_evidence evidence = {.stats = compare_views(gradsan_vector(sides[0], GRADSAN_INT64, 1000),
                                                   gradsan_vector(sides[1], GRADSAN_INT64, 1000)),
                            .floor = floor,
                            .dtype = GRADSAN_INT64,
                            .precision = precision};
    return gs_judge(&evidence).verdict;
}

static void test_integers(void) {
    CHECK(judge_indices(0, 0, GRADSAN_INT64) == GRADSAN_PASS);
    CHECK(judge_indices(1, 0, GRADSAN_INT64) == GRADSAN_FAULT);
    CHECK(judge_indices(1, 0, GRADSAN_BFLOAT16) == GRADSAN_PASS);
    CHECK(judge_indices(20, 0, GRADSAN_BFLOAT16) == GRADSAN_WARN);
    CHECK(judge_indices(100, 0, GRADSAN_BFLOAT16) == GRADSAN_FAULT);
    CHECK(judge_indices(100, 50, GRADSAN_BFLOAT16) == GRADSAN_PASS);

    gs_evidence few = {
        .stats = {.count = 8, .unequal = 7}, .dtype = GRADSAN_INT64, .precision = GRADSAN_FLOAT32};
    CHECK(gs_judge(&few).verdict == GRADSAN_FAULT);
    few.stats.unequal = 1;
    CHECK(gs_judge(&few).verdict == GRADSAN_PASS);

    const int32_t value = 3;
    const double references[] = {3, 7, NAN};
    for (int i = 0; i < 3; i++) {
        gradsan_stats stats = compare_views(gradsan_vector(&value, GRADSAN_INT32, 1),
                                            gradsan_vector(&references[i], GRADSAN_FLOAT64, 1));
        CHECK(gradsan_judge(&stats, 0, GRADSAN_INT32) == (i ? GRADSAN_FAULT : GRADSAN_PASS));
    }
}

static void test_bad_arguments_are_inconclusive(void) {
    gradsan_stats stats = off_by(0);
    CHECK(gradsan_judge(NULL, 0, GRADSAN_FLOAT32) == GRADSAN_INCONCLUSIVE);
    CHECK(gradsan_judge(&stats, -1, GRADSAN_FLOAT32) == GRADSAN_INCONCLUSIVE);
    CHECK(gradsan_judge(&stats, NAN, GRADSAN_FLOAT32) == GRADSAN_INCONCLUSIVE);
    CHECK(gradsan_judge(&stats, 0, (gradsan_dtype)99) == GRADSAN_INCONCLUSIVE);
}

static void test_names_and_severity(void) {
    static const char *const MILDEST_FIRST[] = {"pass", "inconclusive", "warn", "fault"};
    for (int i = 0; i < 4; i++) {
        gradsan_verdict verdict = (gradsan_verdict)gs_verdict_named(MILDEST_FIRST[i]);
        CHECK(gs_verdict_severity(verdict) == i);
        CHECK_HAS(gradsan_verdict_name(verdict), MILDEST_FIRST[i]);
    }
    CHECK(!gradsan_verdict_name((gradsan_verdict)4));
    CHECK(gs_verdict_named("Pass") == -1 && gs_verdict_named(NULL) == -1);
}

int main(void) {
    const double scales[] = {1e-30, 1, 1e30};
    for (int i = 0; i < 3; i++) {
        test_the_bars_at_their_edges(scales[i]);
        test_gradients_that_are_zero(scales[i]);
    }
    test_the_floor_is_at_least_one_rounding();
    test_nan_and_infinity();
    test_a_pass_under_a_wide_floor_tells_only_of_what_is_near_or_zero();
    test_integers();
    test_bad_arguments_are_inconclusive();
    test_names_and_severity();
    return check_result();
}
