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

/* What one comparison holds, which is too large to keep until the experiment ends. */
typedef struct comparing {
    gs_experiment *experiment;
    gs_json_doc *doc;
    gs_comparer *comparer;
    gs_comparer_plan plan;
    const gs_difference *difference;
} comparing;

static void release(void *resource) {
    comparing *self = resource;
    gs_comparer_free(self->comparer);
    gs_json_doc_free(self->doc);
    self->comparer = NULL;
    self->doc = NULL;
}

static const gs_difference *difference_of(const comparing *self, const gs_launch *value,
                                          const gs_launch *reference) {
    gs_record ours = gs_record_load(self->doc, value->folder, true);
    gs_record theirs = gs_record_load(self->doc, reference->folder, true);
    gs_difference *difference = gs_allocate(self->experiment, 1, sizeof *difference);
    *difference = gs_difference_of(self->doc, &ours, &theirs);
    difference->has_failed |= value->failure || reference->failure;
    gs_require_memory(self->experiment, !gs_json_failed(self->doc));
    return difference;
}

static comparing *begin(gs_series *candidate, gs_series *reference, gradsan_dtype precision,
                        bool confirms) {
    gs_experiment *experiment = reference->script->experiment;
    comparing *self = gs_defer(experiment, release, gs_allocate(experiment, 1, sizeof *self));
    *self = (comparing){.experiment = experiment,
                        .doc = gs_json_doc_new(),
                        .plan = {.precision = precision,
                                 .moves = GS_SCRIPT_MOVES,
                                 .confirms = confirms,
                                 .drifts = true,
                                 .needs_power = true}};
    self->difference = difference_of(self, gs_first_launch(candidate), gs_first_launch(reference));
    self->comparer = gs_comparer_new(&self->plan, self->difference);
    gs_require_memory(experiment, self->comparer != NULL);
    return self;
}

gs_script_result gs_compare_series(gs_series *candidate, gs_series *reference,
                                   gradsan_dtype precision, const gs_meaning *meaning,
                                   bool confirms) {
    const gs_script *script = reference->script;
    const gs_launch *expected = gs_first_launch(reference), *actual = gs_first_launch(candidate);
    if (expected->failure || actual->failure) {
        return gs_failed_result(script, meaning->against, expected->failure ? expected : actual);
    }
    comparing *self = begin(candidate, reference, precision, confirms);
    for (gs_run value, other; gs_comparer_next(self->comparer, &value, &other);) {
        const gs_launch *first = launch_for(candidate, reference, value);
        if (first && first->failure && value.kind == GS_RUN_REPEAT) {
            release(self);
            return gs_failed_result(script, meaning->against, first);
        }
        const gs_launch *second = first ? launch_for(candidate, reference, other) : NULL;
        gs_comparer_feed(self->comparer, second ? difference_of(self, first, second) : NULL);
    }
    gs_script_result result = gs_script_result_of(gs_doc(script->experiment), self->comparer,
                                                  &self->plan, self->difference, meaning);
    release(self);
    return result;
}

bool gs_series_differ(gs_series *candidate, gs_series *reference, gradsan_dtype precision) {
    comparing *self = begin(candidate, reference, precision, false);
    bool differ = false;
    for (gs_run value, other; !differ && gs_comparer_next(self->comparer, &value, &other);) {
        differ = value.kind == GS_RUN_REPEAT;
        gs_comparer_feed(self->comparer, NULL);
    }
    release(self);
    return differ;
}

gs_script_result gs_failed_result(const gs_script *script, const char *against,
                                  const gs_launch *launch) {
    const char *error = gs_launch_error(script, launch);
    int length = (int)strlen(error);
    while (length && error[length - 1] == '.') {
        length--;
    }
    const char *blocker = gs_json_format(gs_doc(script->experiment),
                                         "Gradients could not be compared with %s. In the run for "
                                         "%s, the script %s: %.*s. It must be "
                                         "able to run several times, both compiled and not. Mend "
                                         "that, or put the step in a case file.",
                                         against, launch->doing, launch->failure, length, error);
    return (gs_script_result){.blocker = blocker, .has_failed = true};
}
