#include "experiment/script/timing.h"

#include <math.h>

/* The first step holds the script's start, and CUDA graphs are recorded in the second. */
enum { ROUNDS = 3, STEPS = 20, WARM_STEPS = 2 };

/* The seconds of each step of one launch; NaN for one that is not warm. */
typedef struct step_times {
    double *seconds;
    size_t count;
} step_times;

static const gs_process *timed_process(const gs_record *record) {
    for (size_t i = 0; i < record->count; i++) {
        if (record->processes[i].count) {
            return &record->processes[i];
        }
    }
    return NULL;
}

/* A variant's first launch compiles afresh, and the others share its graphs. */
static step_times launch_once(gs_script *script, gs_cost *cost) {
    gs_json_doc *doc = gs_doc(script->experiment);
    gs_launch_plan plan = {.steps = STEPS,
                           .seed = script->plan.seed,
                           .records = GS_RECORDS_TIMES,
                           .change = &cost->variant,
                           .overlay = cost->name,
                           .uncached = true};
    (void)gs_json_as_integer(gs_json_get(script->invocation, "steps"), &plan.steps);
    const gs_launch *launch =
        gs_launch_script(script, gs_json_format(doc, "timing %s", cost->name), &plan);
    const gs_process *process = timed_process(&launch->record);
    step_times times = {.count = process ? process->count : 0};
    times.seconds = gs_allocate(script->experiment, times.count, sizeof(double));
    double peak = NAN;
    bool has_warm_step = false;
    for (size_t i = 0; i < times.count; i++) {
        const gs_event *step = &process->events[i];
        bool is_warm = i >= (times.count > WARM_STEPS ? WARM_STEPS : 1) && !step->has_compiled;
        times.seconds[i] = is_warm ? step->seconds : NAN;
        peak = is_warm ? fmax(peak, step->peak_bytes) : peak;
        has_warm_step |= is_warm;
    }
    if (launch->failure || !has_warm_step) {
        cost->failure =
            gs_json_format(doc, "the script %s",
                           launch->failure ? launch->failure : "compiles in each of its steps");
    } else if (isnan(cost->compile_seconds)) {
        cost->compile_seconds = launch->record.facts.compile_seconds;
        cost->peak_bytes = peak > 0 ? peak : NAN;
    }
    return times;
}

static bool is_warm_in_all(const gs_cost *costs, size_t count, const step_times *times,
                           size_t step) {
    for (size_t i = 0; i < count * ROUNDS; i++) {
        if (!costs[i / ROUNDS].failure &&
            (step >= times[i].count || isnan(times[i].seconds[step]))) {
            return false;
        }
    }
    return true;
}

void gs_time_script(gs_runner *runner, gs_cost *costs, size_t count) {
    gs_script *script = &((gs_script_runner *)runner)->script;
    step_times *times = gs_allocate(runner->experiment, count * ROUNDS, sizeof *times);
    for (size_t i = 0; i < count; i++) {
        costs[i].compile_seconds = costs[i].peak_bytes = NAN;
        costs[i].launches = ROUNDS;
    }
    gs_expect_runs(runner->experiment, (int64_t)count * ROUNDS, true, "to time the cures");
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t turn = 0; turn < count; turn++) {
            size_t i = round % 2 ? count - 1 - turn : turn;
            if (!costs[i].failure) {
                times[i * ROUNDS + round] = launch_once(script, &costs[i]);
            }
        }
    }
    for (size_t i = 0; i < count; i++) {
        const step_times *own = &times[i * ROUNDS];
        double *seconds = gs_allocate(runner->experiment, ROUNDS * own->count, sizeof *seconds);
        for (size_t round = 0; round < ROUNDS && !costs[i].failure; round++) {
            for (size_t step = 0; step < own->count; step++) {
                if (is_warm_in_all(costs, count, times, step)) {
                    seconds[costs[i].rounds++] = own[round].seconds[step];
                }
            }
        }
        costs[i].seconds = seconds;
    }
    for (size_t i = 0; i < count; i++) {
        if (!costs[i].failure && !costs[i].rounds) {
            costs[i].failure = "no step was free of compiling in all runs";
        }
    }
}
