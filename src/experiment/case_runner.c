#include "experiment/case_runner.h"

#include "judge/known_cures.h"
#include "report/query.h"

static gs_json *about(const gs_runner *runner, const gs_variant *variant) {
    gs_json_doc *doc = gs_doc(runner->experiment);
    gs_json *arguments = gs_json_object(doc);
    gs_json_set(doc, arguments, "change",
                variant ? gs_variant_entry(doc, variant) : gs_json_null(doc));
    return arguments;
}

static gs_json *check(gs_runner *runner, const gs_check_plan *plan) {
    gs_json_doc *doc = gs_doc(runner->experiment);
    gs_json *arguments = about(runner, &plan->variant);
    gs_json_set_string(doc, arguments, "doing", plan->doing);
    gs_json_set(doc, arguments, "checks", gs_json_copy(doc, plan->checks));
    gs_json_set_bool(doc, arguments, "with_caches", plan->with_caches);
    gs_begin_run(runner->experiment, plan->doing);
    return gs_ask(runner->experiment, "check", arguments);
}

static gs_json *check_without_hooks(gs_runner *runner, const gs_json **site) {
    const gs_json *answer = gs_ask(runner->experiment, "check_without_hooks", NULL);
    *site = gs_json_get(answer, "site");
    return gs_json_get(answer, "report");
}

static const gs_json *suspects(gs_runner *runner) {
    return gs_ask(runner->experiment, "suspects", NULL);
}

static const gs_json *settings(gs_runner *runner) {
    gs_json_doc *doc = gs_doc(runner->experiment);
    gs_json *arguments = gs_json_object(doc);
    gs_json_set(doc, arguments, "cures", gs_known_cures(doc));
    return gs_ask(runner->experiment, "settings", arguments);
}

static const char *code(gs_runner *runner, const gs_variant *variant, const gs_json *names) {
    (void)names;
    return gs_json_as_string(gs_ask(runner->experiment, "code", about(runner, variant)), "");
}

static void time_variants(gs_runner *runner, gs_cost *costs, size_t count) {
    gs_json_doc *doc = gs_doc(runner->experiment);
    gs_json *arguments = gs_json_object(doc);
    gs_json *changes = gs_json_set(doc, arguments, "changes", gs_json_object(doc));
    for (size_t i = 0; i < count; i++) {
        gs_json_set(doc, changes, costs[i].name, gs_variant_entry(doc, &costs[i].variant));
    }
    gs_expect_runs(runner->experiment, 1, true, "after it");
    gs_begin_run(runner->experiment, "timing the cures");
    const gs_json *answer = gs_ask(runner->experiment, "time", arguments);
    for (gs_cost *cost = costs; cost < costs + count; cost++) {
        const gs_json *entry = gs_json_get(answer, cost->name),
                      *times = gs_list(entry, "step_seconds");
        double *seconds = gs_allocate(runner->experiment, gs_json_count(times), sizeof *seconds);
        for (cost->rounds = 0; cost->rounds < gs_json_count(times); cost->rounds++) {
            seconds[cost->rounds] = gs_figure_at(times, cost->rounds);
        }
        cost->seconds = seconds;
        cost->launches = 1;
        cost->compile_seconds = gs_figure(entry, "compile_seconds");
        cost->peak_bytes = gs_figure(entry, "peak_memory_bytes");
        cost->failure = gs_words(entry, "failure");
    }
}

static gs_training train(gs_runner *runner, const gs_training_plan *plan) {
    gs_json_doc *doc = gs_doc(runner->experiment);
    gs_json *arguments = about(runner, plan->variant);
    gs_json *steps = gs_json_set(doc, arguments, "checkpoints", gs_json_array(doc));
    int64_t checkpoints[GS_CHECKPOINTS + 1];
    size_t count = gs_checkpoints(plan->steps, checkpoints);
    for (size_t i = 0; i < count; i++) {
        gs_json_push(doc, steps, gs_json_integer(doc, checkpoints[i]));
    }
    gs_json_set_string(doc, arguments, "arm", plan->arm);
    gs_json_set_string(doc, arguments, "doing", plan->doing);
    gs_json_set_integer(doc, arguments, "seed", plan->seed);
    gs_json_set_integer(doc, arguments, "trainings", plan->trainings);
    gs_json_set_bool(doc, arguments, "is_first_seed", plan->is_first_seed);
    gs_json_set_bool(doc, arguments, "is_perturbed", plan->is_perturbed);
    gs_json_set_bool(doc, arguments, "is_unrounded", plan->is_unrounded);
    gs_json_set_bool(doc, arguments, "is_reference", plan->is_reference);
    gs_begin_run(runner->experiment, plan->doing);
    const gs_json *answer = gs_ask(runner->experiment, "train", arguments);
    const gs_json *curve = gs_list(answer, "curve");
    const char *error = gs_words(answer, "error");
    gs_training training = {
        .steps = plan->steps,
        .neutral_loss = gs_figure(answer, "unrounded_loss"),
        .no_neutral_loss = gs_words(answer, "float64_error"),
        .failure =
            error ? gs_json_format(doc, "The %s training raised: %s", plan->arm, error) : NULL,
        .is_one_batch = gs_json_get_bool(answer, "is_one_batch", false),
        .notes = gs_list(answer, "notes")};
    for (; training.points < count && training.points < gs_json_count(curve); training.points++) {
        training.curve[training.points] = gs_figure_at(curve, training.points);
    }
    return training;
}

static const gs_runner_kind CASE = {.check = check,
                                    .check_without_hooks = check_without_hooks,
                                    .suspects = suspects,
                                    .settings = settings,
                                    .code = code,
                                    .time = time_variants,
                                    .train = train};

gs_runner *gs_case_runner(gs_experiment *experiment, const gs_json *options) {
    gs_runner *runner = gs_allocate(experiment, 1, sizeof *runner);
    *runner = (gs_runner){.kind = &CASE,
                          .experiment = experiment,
                          .report = gs_json_get(options, "report"),
                          .is_compiled_anew = gs_json_get_bool(options, "is_compiled_anew", false),
                          .has_run = true};
    return runner;
}
