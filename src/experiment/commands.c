#include "experiment/commands.h"

#include "experiment/case_runner.h"
#include "experiment/converge.h"
#include "experiment/explain.h"
#include "experiment/fix.h"
#include "experiment/script/launch.h"
#include "experiment/script/runner.h"
#include "report/query.h"

static gs_runner *runner_for(gs_experiment *experiment, const gs_json *options,
                             gs_purpose purpose) {
    purpose.command = gs_words(options, "command");
    return gs_has(options, "script")
               ? gs_script_runner_new(experiment, gs_json_get(options, "script"), purpose)
               : gs_case_runner(experiment, gs_json_get(options, "case"));
}

gs_json *gs_check_command(gs_experiment *experiment, const gs_json *options) {
    bool explains = gs_json_get_bool(options, "explain", false);
    gs_runner *runner = runner_for(experiment, options, (gs_purpose){.lists_suspects = explains});
    if (explains && gs_json_count(gs_list(runner->report, "findings"))) {
        gs_publish(experiment, runner->report);
        gs_json_set(gs_doc(experiment), runner->report, "findings", gs_explain(runner));
        gs_json_set_bool(gs_doc(experiment), runner->report, "explained", true);
    }
    return runner->report;
}

gs_json *gs_fix_command(gs_experiment *experiment, const gs_json *options) {
    gs_fix_plan plan = {gs_json_get_bool(options, "all", false),
                        gs_words(options, "lacks_backend")};
    return gs_fix(runner_for(experiment, options, (gs_purpose){.lists_suspects = true}), plan);
}

gs_json *gs_cures_command(gs_experiment *experiment, const gs_json *options) {
    gs_runner *runner = runner_for(experiment, options, (gs_purpose){0});
    const gs_json *findings = gs_list(runner->report, "findings");
    bool is_curable = gs_report_verdict(runner->report) == GRADSAN_FAULT &&
                      gs_count_incurable(findings) < gs_json_count(findings);
    bool is_spared = gs_json_get_bool(options, "if_fault", false) && !is_curable;
    return is_spared ? runner->report : gs_try_required_cures(runner);
}

gs_json *gs_converge_command(gs_experiment *experiment, const gs_json *options) {
    gs_converge_plan plan = {GS_TRAINING_STEPS, GS_TRAINING_SEEDS, 0};
    (void)gs_json_as_integer(gs_json_get(options, "steps"), &plan.steps);
    (void)gs_json_as_integer(gs_json_get(options, "seeds"), &plan.seeds);
    (void)gs_json_as_integer(gs_json_get(options, "seed"), &plan.first_seed);
    return gs_converge(
        runner_for(experiment, options, (gs_purpose){.lists_suspects = true, .trains = true}),
        plan);
}

gs_json *gs_guard_command(gs_experiment *experiment, const gs_json *options) {
    gs_script script = gs_script_from(experiment, gs_json_get(options, "script"));
    gs_try_guard(&script);
    return NULL;
}
