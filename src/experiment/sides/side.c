#include "experiment/sides/side.h"

#include "job/folder.h"
#include "report/query.h"
#include "tensor/dtype.h"

#include <sys/stat.h>

gs_side gs_side_from(gs_experiment *experiment, const char *name, const gs_json *options) {
    gs_json_doc *doc = gs_doc(experiment);
    gs_side side = {.script = gs_script_from(experiment, gs_json_get(options, "script")),
                    .record = gs_settings_path(doc, options, "record"),
                    .content.command = gs_list(options, "command")};
    side.script.path = name;
    side.script.plan.records = GS_RECORDS_UPDATES;
    side.script.plan.overlay = "";
    gradsan_error error;
    if (side.record && !gs_record_read(doc, side.record, &side.content, &error)) {
        gs_refuse_input(experiment, gs_json_format(doc, "%s.", error.message));
    }
    return side;
}

static const char *purpose_of(gs_json_doc *doc, gs_rewrites rewrites, double epsilon) {
    return gs_json_format(doc, "%s%s%s%s",
                          epsilon > 0 ? "measuring what rounding does" : "recording its steps",
                          rewrites.without_dropout ? ", without dropout" : "",
                          rewrites.in_float32 ? ", in float32" : "",
                          rewrites.nudged ? ", from slightly changed weights" : "");
}

static double time_of(gs_json_doc *doc, const char *folder, const char *ending) {
    const gs_json *names = gs_folder_names(doc, folder, ending);
    double latest = 0;
    for (size_t i = 0; i < gs_json_count(names); i++) {
        struct stat file;
        if (stat(gs_json_format(doc, "%s/%s", folder, gs_json_as_string(gs_json_at(names, i), "")),
                 &file) == 0) {
            latest =
                fmax(latest, (double)file.st_mtim.tv_sec + 1e-9 * (double)file.st_mtim.tv_nsec);
        }
    }
    return latest;
}

/* A pipe hides a status. A command may also crash on purpose, and then resume. */
static bool has_ended_in_error(gs_json_doc *doc, const char *folder) {
    double error = time_of(doc, folder, ".error");
    return error > 0 && error >= time_of(doc, folder, ".calls");
}

static bool launch(gs_side *side, gs_rewrites rewrites, double epsilon, gs_stored_run *stored) {
    gs_json_doc *doc = gs_doc(side->script.experiment);
    gs_launch_plan plan = side->script.plan;
    plan.without_dropout = rewrites.without_dropout;
    plan.in_float32 = rewrites.in_float32;
    plan.nudges = rewrites.nudged;
    plan.epsilon = epsilon;
    plan.moves[0] = 1;
    plan.move_count = epsilon > 0;
    const gs_launch *done =
        gs_launch_script(&side->script, purpose_of(doc, rewrites, epsilon), &plan);
    if (!done->failure && !done->was_stopped && has_ended_in_error(doc, done->folder)) {
        gs_launch *hidden = gs_allocate(side->script.experiment, 1, sizeof *hidden);
        *hidden = *done;
        hidden->failure = "was ended by an exception";
        done = hidden;
    }
    side->failed = done->failure ? done : NULL;
    side->last_line = side->last_line ? side->last_line : gs_launch_error(&side->script, done);
    gradsan_error error;
    if (!done->failure && !gs_stored_run_load(doc, done->folder, stored, &error)) {
        gs_refuse_input(side->script.experiment, gs_json_format(doc, "%s.", error.message));
    }
    return !done->failure;
}

const gs_sketched_run *gs_run_side(gs_side *side, gs_rewrites rewrites, double epsilon,
                                   gs_stored_run *stored) {
    gs_experiment *experiment = side->script.experiment;
    gs_stored_run found = epsilon > 0 ? side->content.floor : side->content.run;
    if (side->record ? !found.processes || rewrites.without_dropout || rewrites.in_float32
                     : !launch(side, rewrites, epsilon, &found)) {
        return NULL;
    }
    gs_sketched_run *run = gs_allocate(experiment, 1, sizeof *run);
    gradsan_error error;
    if (!gs_sketched_run_of(gs_doc(experiment), &found, run, &error)) {
        gs_refuse_input(experiment,
                        gs_json_format(gs_doc(experiment), "cannot read the record of %s: %s.",
                                       side->record ? side->record : side->script.path,
                                       error.message));
    }
    if (stored) {
        *stored = found;
    }
    return run;
}

const gs_sketched_run *gs_run_side_as_given(gs_side *side, gs_stored_run *stored) {
    const gs_sketched_run *run = gs_run_side(side, (gs_rewrites){0}, 0, stored);
    if (!run) {
        gs_refuse_script(&side->script, side->failed, "");
    }
    return run;
}

double gs_epsilon_of(gradsan_dtype precision) {
    return 2 * gs_unit_roundoff(precision);
}

gradsan_dtype gs_precision_of(const gs_sketched_run *run) {
    gradsan_dtype precision = run->precision;
    for (size_t i = 0; i < run->count; i++) {
        precision = gs_coarser(precision, run->pieces[i].dtype);
    }
    return precision;
}
