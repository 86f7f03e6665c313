#include "experiment/script/series.h"

#include <string.h>

static const gs_launch *launch_once(gs_series *series, const gs_launch **launch, int32_t move) {
    if (!*launch) {
        gs_launch_plan plan = series->plan;
        plan.moves[0] = move;
        plan.move_count = move != 0;
        *launch = gs_launch_script(series->script, series->doing, &plan);
    }
    return *launch;
}

const gs_launch *gs_first_launch(gs_series *series) {
    return launch_once(series, &series->first, 0);
}

/* NULL for a kind of run that only a case has. */
static const gs_launch *launch_for(gs_series *candidate, gs_series *reference, gs_run run) {
    switch (run.kind) {
    case GS_RUN_REFERENCE:
    case GS_RUN_CANDIDATE: {
        gs_series *series = run.kind == GS_RUN_CANDIDATE ? candidate : reference;
        return launch_once(series, run.move ? &series->moved[run.move - 1] : &series->first,
                           run.move);
    }
    case GS_RUN_REPEAT:
        return launch_once(reference, &reference->repeat, 0);
    case GS_RUN_CANDIDATE_REPEAT:
        return launch_once(candidate, &candidate->repeat, 0);
    default:
        return NULL;
    }
}

static const gs_difference *difference_of(gs_experiment *experiment, const gs_launch *value,
                                          const gs_launch *reference) {
    gs_difference *difference = gs_allocate(experiment, 1, sizeof *difference);
    *difference = gs_difference_of(gs_doc(experiment), &value->record, &reference->record);
    difference->has_failed |= value->failure || reference->failure;
    return difference;
}

static void free_comparer(void *comparer) {
    gs_comparer_free(comparer);
}

static gs_comparer_plan plan_for(gradsan_dtype precision, bool confirms) {
    return (gs_comparer_plan){.precision = precision,
                              .moves = GS_SCRIPT_MOVES,
                              .confirms = confirms,
                              .needs_power = true};
}

gs_script_result gs_compare_series(gs_series *candidate, gs_series *reference,
                                   gradsan_dtype precision, const gs_meaning *meaning,
                                   bool confirms) {
    const gs_script *script = reference->script;
    const gs_launch *expected = gs_first_launch(reference), *actual = gs_first_launch(candidate);
    if (expected->failure || actual->failure) {
        return gs_failed_result(script, meaning->against, expected->failure ? expected : actual);
    }
    gs_comparer_plan plan = plan_for(precision, confirms);
    const gs_difference *difference = difference_of(script->experiment, actual, expected);
    gs_comparer *comparer =
        gs_defer(script->experiment, free_comparer, gs_comparer_new(&plan, difference));
    for (gs_run value, other; gs_comparer_next(comparer, &value, &other);) {
        const gs_launch *first = launch_for(candidate, reference, value);
        if (first && first->failure && value.kind == GS_RUN_REPEAT) {
            return gs_failed_result(script, meaning->against, first);
        }
        const gs_launch *second = first ? launch_for(candidate, reference, other) : NULL;
        gs_comparer_feed(comparer,
                         second ? difference_of(script->experiment, first, second) : NULL);
    }
    return gs_script_result_of(gs_doc(script->experiment), comparer, &plan, difference, meaning);
}

bool gs_series_differ(gs_series *candidate, gs_series *reference, gradsan_dtype precision) {
    gs_experiment *experiment = reference->script->experiment;
    gs_comparer_plan plan = plan_for(precision, false);
    const gs_difference *difference =
        difference_of(experiment, gs_first_launch(candidate), gs_first_launch(reference));
    gs_comparer *comparer = gs_defer(experiment, free_comparer, gs_comparer_new(&plan, difference));
    for (gs_run value, other; gs_comparer_next(comparer, &value, &other);) {
        if (value.kind == GS_RUN_REPEAT) {
            return true;
        }
        gs_comparer_feed(comparer, NULL);
    }
    return false;
}

gs_script_result gs_failed_result(const gs_script *script, const char *against,
                                  const gs_launch *launch) {
    const char *error = gs_launch_error(script, launch);
    int length = (int)strlen(error);
    while (length && error[length - 1] == '.') {
        length--;
    }
    const char *doubt = gs_json_format(gs_doc(script->experiment),
                                       "Gradients could not be compared with %s. In the run for "
                                       "%s, the script %s: %.*s. It must be "
                                       "able to run several times, both compiled and not. Mend "
                                       "that, or put the step in a case file.",
                                       against, launch->doing, launch->failure, length, error);
    return (gs_script_result){.doubt = doubt, .has_failed = true};
}
