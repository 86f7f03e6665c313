#include "experiment/script/runner.h"

#include "experiment/script/timing.h"
#include "experiment/script/training.h"
#include "job/folder.h"
#include "report/query.h"

#include <stdlib.h>

/* Of those that have listed them, the one with the first finding, or else the first. */
static const gs_process *suspected_process(const gs_runner *runner) {
    const gs_record *record = &((const gs_script_runner *)runner)->first->record;
    const gs_json *finding = gs_json_at(gs_list(runner->report, "findings"), 0);
    double rank = gs_json_get_number(finding, "rank", -1);
    const gs_process *chosen = NULL;
    for (const gs_process *one = record->processes; one < record->processes + record->count;
         one++) {
        if (gs_json_count(one->suspects) &&
            (!chosen || ((double)one->rank == rank && (double)chosen->rank != rank))) {
            chosen = one;
        }
    }
    return chosen;
}

static const gs_json *suspects(gs_runner *runner) {
    const gs_process *process = suspected_process(runner);
    return process ? process->suspects : NULL;
}

static const gs_json *settings(gs_runner *runner) {
    const gs_process *process = suspected_process(runner);
    return process ? process->settings : NULL;
}

/* For the top of the script, whoever calls torch.compile in it. Python reads a JSON string alike.
 */
static const char *code(gs_runner *runner, const gs_variant *variant, const gs_json *names) {
    (void)variant;
    gs_text lines = {0};
    gs_text_add(&lines, "import gradsan");
    for (size_t i = 0; i < gs_json_count(names); i++) {
        gs_text_add(&lines, "\ngradsan.cure(");
        gs_json_write(&lines, gs_json_at(names, i), false);
        gs_text_add(&lines, ")");
    }
    return gs_defer(runner->experiment, free, gs_text_take(&lines, NULL));
}

static const gs_runner_kind SCRIPT = {.check = gs_check_script_variant,
                                      .check_without_hooks = gs_check_script_without_hooks,
                                      .suspects = suspects,
                                      .settings = settings,
                                      .code = code,
                                      .time = gs_time_script,
                                      .train = gs_train_script,
                                      .is_script = true};

gs_runner *gs_script_runner_new(gs_experiment *experiment, const gs_json *options,
                                gs_purpose purpose) {
    gs_script_runner *self = gs_allocate(experiment, 1, sizeof *self);
    *self = (gs_script_runner){.runner = {.kind = &SCRIPT, .experiment = experiment},
                               .script = gs_script_from(experiment, options),
                               .command = purpose.command,
                               .notes_stop = !purpose.trains};
    if (purpose.trains && self->script.plan.steps > GS_CHECKED_STEPS) {
        self->script.plan.steps = GS_CHECKED_STEPS;
    }
    gs_launch_plan plan = self->script.plan;
    plan.suspects = purpose.lists_suspects;
    plan.dump = gs_settings_path(gs_doc(experiment), options, "dump");
    gs_check_script(self, plan);
    return &self->runner;
}
