/* The comparer's second looks, which take the exact statistics and the float64 of a case. */
#include "check.h"
#include "experiment/gaps.h"

enum { GRADIENT, OUTPUT, TENSORS, MOST_RUNS = 64 };

/* The relative errors of the two tensors between two runs; NaN if the run fails. */
typedef struct errors {
    double of[TENSORS];
} errors;

typedef errors program(gs_run value, gs_run reference);

typedef struct stored {
    gs_tensor_difference tensors[TENSORS];
    gs_event_difference event;
    gs_difference difference;
} stored;

typedef struct result {
    gradsan_verdict verdict;
    bool has_output, skips_cast;
    gs_gap gap;
    gs_gaps gaps;
    int runs;
} result;

static const gs_difference *store(stored *into, errors given) {
    for (int i = 0; i < TENSORS; i++) {
        double error = isinf(given.of[i]) ? 0 : given.of[i];
        gradsan_stats stats = {.count = 100,
                               .norm = 1,
                               .reference_norm = 1,
                               .distance = error,
                               .error = error,
                               .nonfinite_mismatches = isinf(given.of[i]) != 0};
        into->tensors[i] = (gs_tensor_difference){.key = i == GRADIENT ? "w" : "out",
                                                  .dtype = GRADSAN_FLOAT32,
                                                  .is_gradient = i == GRADIENT,
                                                  .is_measured = true,
                                                  .stats = stats};
    }
    into->event = (gs_event_difference){.process = "",
                                        .name = "0",
                                        .source = "",
                                        .is_in_both = true,
                                        .is_aligned = true,
                                        .has_gradients = true,
                                        .count = TENSORS,
                                        .tensors = into->tensors};
    into->difference = (gs_difference){&into->event, 1, false};
    return isnan(given.of[0]) ? NULL : &into->difference;
}

static result compare(program *run, gs_comparer_plan plan) {
    static stored all[MOST_RUNS];
    plan.precision = GRADSAN_FLOAT32;
    plan.moves = 8;
    const gs_difference *first =
        store(&all[0], run((gs_run){.kind = GS_RUN_CANDIDATE}, (gs_run){0}));
    gs_comparer *comparer = gs_comparer_new(&plan, first);
    result seen = {.verdict = GRADSAN_INCONCLUSIVE};
    for (gs_run value, reference;
         gs_comparer_next(comparer, &value, &reference) && CHECK(seen.runs + 1 < MOST_RUNS);) {
        gs_comparer_feed(comparer, store(&all[++seen.runs], run(value, reference)));
    }
    const gs_compared_event *event = gs_comparer_event(comparer, 0);
    if (event->comparison) {
        seen.verdict = gs_comparison_judge(event->comparison, NULL);
        seen.has_output = event->comparison->tensors[OUTPUT].compared;
    }
    seen.gap = event->gap;
    seen.skips_cast = event->casts != NULL;
    gs_find_gaps(comparer, &plan, first, "eager mode", &seen.gaps);
    gs_comparer_free(comparer);
    return seen;
}

#define NOISE ((errors){{1e-7, 1e-7}})

static errors healthy(gs_run value, gs_run reference) {
    (void)value, (void)reference;
    return NOISE;
}

static errors faulty(gs_run value, gs_run reference) {
    (void)reference;
    return value.kind == GS_RUN_CANDIDATE ? (errors){{0.1, 1e-7}} : NOISE;
}

/* The candidate flips a near tie, as the third moved run does. From moved inputs they agree. */
static errors near_tie(gs_run value, gs_run reference) {
    bool flips = !reference.move && (value.kind == GS_RUN_CANDIDATE || value.move == 3);
    return flips ? (errors){{0.1, 1e-7}} : NOISE;
}

/* A move flips a tie that has nothing to do with the fault. */
static errors fault_beside_a_tie(gs_run value, gs_run reference) {
    return value.kind == GS_RUN_CANDIDATE ? faulty(value, reference) : near_tie(value, reference);
}

static errors returns_a_time(gs_run value, gs_run reference) {
    (void)value, (void)reference;
    return (errors){{1e-7, value.kind == GS_RUN_FLOAT64 ? 1e-7 : 0.5}};
}

static errors never_repeats(gs_run value, gs_run reference) {
    return value.kind == GS_RUN_FLOAT64 ? healthy(value, reference) : (errors){{0.5, 0.5}};
}

static errors always_random(gs_run value, gs_run reference) {
    (void)value, (void)reference;
    return (errors){{0.5, 0.5}};
}

static errors runs_once(gs_run value, gs_run reference) {
    return value.kind == GS_RUN_CANDIDATE ? faulty(value, reference) : (errors){{NAN, NAN}};
}

static errors returns_unfilled_memory(gs_run value, gs_run reference) {
    (void)reference;
    double error = value.kind == GS_RUN_CANDIDATE ? 1.0 : 0.0;
    return (errors){{1e-7, value.kind == GS_RUN_POISONED ? HUGE_VAL : error}};
}

static errors skips_a_cast(gs_run value, gs_run reference) {
    (void)reference;
    return value.kind == GS_RUN_KEEPING_CASTS ? NOISE : (errors){{0.1, 0.1}};
}

/* As atomic additions make it. */
static errors faulty_and_a_little_random(gs_run value, gs_run reference) {
    (void)reference;
    return value.kind == GS_RUN_CANDIDATE ? (errors){{1, 1e-7}} : (errors){{2e-3, 1e-7}};
}

static errors noisy(gs_run value, gs_run reference) {
    (void)reference;
    return value.kind == GS_RUN_REPEAT ? NOISE : (errors){{0.5, 0.5}};
}

int main(void) {
    const gs_comparer_plan plain = {0};
    result seen = compare(healthy, plain);
    CHECK(seen.verdict == GRADSAN_PASS && seen.runs == 1 && !*seen.gaps.sentence);
    CHECK(compare(faulty, plain).verdict == GRADSAN_FAULT);
    CHECK(compare(faulty, (gs_comparer_plan){.confirms = true}).verdict == GRADSAN_FAULT);
    CHECK(compare(near_tie, plain).verdict == GRADSAN_PASS);
    CHECK(compare(fault_beside_a_tie, plain).verdict == GRADSAN_FAULT);

    seen = compare(returns_a_time, plain);
    CHECK(seen.verdict == GRADSAN_PASS && !seen.has_output);
    seen = compare(returns_unfilled_memory, (gs_comparer_plan){.allocates = true});
    CHECK(seen.verdict == GRADSAN_PASS && !seen.has_output);
    CHECK(compare(returns_unfilled_memory, plain).verdict == GRADSAN_FAULT);

    seen = compare(never_repeats, plain);
    CHECK(seen.gap == GS_GAP_UNREPEATABLE && seen.gaps.blocks_pass);
    CHECK(compare(always_random, plain).gaps.blocks_pass);
    CHECK(compare(faulty_and_a_little_random, plain).verdict == GRADSAN_FAULT);
    CHECK(compare(faulty_and_a_little_random, (gs_comparer_plan){.drifts = true}).gaps.blocks_pass);
    seen = compare(runs_once, plain);
    CHECK(seen.gap == GS_GAP_FAILED && seen.gaps.blocks_pass);

    CHECK(compare(skips_a_cast, (gs_comparer_plan){.rounds_on_purpose = true}).skips_cast);
    CHECK(!compare(skips_a_cast, plain).skips_cast);

    seen = compare(noisy, plain);
    CHECK(seen.gap == GS_GAP_POWERLESS && !seen.gaps.blocks_pass);
    CHECK(compare(noisy, (gs_comparer_plan){.needs_power = true}).gaps.blocks_pass);
    return check_result();
}
