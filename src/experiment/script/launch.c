#include "experiment/script/launch.h"

#include "base/clock.h"
#include "base/secret.h"
#include "experiment/script/stopping.h"
#include "job/folder.h"
#include "report/query.h"
#include "run/paths.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A launch is stopped if it takes no step for so long, which leaves a large model time to compile.
 */
#define STEP_TIMEOUT_SECONDS (15 * 60.0)
/* Unless the variable is set, a later one gets so many times as long as the whole first one took.
 */
#define SLOWEST 20

enum { LAST_LINES = 25, LAST_BYTES = 16384, LONGEST_LINE = 300 };

/* Nothing can take back an upload, so trackers get their own switches. NULL unsets a variable. */
static const char *const TRACKERS_OFF[][2] = {
    {"WANDB_MODE", "disabled"},     {"SWANLAB_MODE", "disabled"},  {"NEPTUNE_MODE", "debug"},
    {"COMET_START_ONLINE", "0"},    {"CLEARML_OFFLINE_MODE", "1"}, {"MLFLOW_TRACKING_URI", NULL},
    {"MLFLOW_EXPERIMENT_ID", NULL}, {"MLFLOW_RUN_ID", NULL}};

static gs_json *spelled_list(gs_json_doc *doc, const gs_json *list) {
    gs_json *words = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(list); i++) {
        gs_json_push(doc, words, gs_json_string(doc, gs_spelled_path(doc, gs_json_at(list, i))));
    }
    return words;
}

static double chosen_step_timeout(gs_experiment *experiment) {
    const char *text = getenv(GS_STEP_TIMEOUT_VARIABLE);
    char *end = NULL;
    double seconds = text && *text ? strtod(text, &end) : 0;
    if (end && (end[strspn(end, " \t\r\n")] || !(seconds > 0) || isinf(seconds))) {
        gs_refuse_input(experiment,
                        gs_json_format(gs_doc(experiment),
                                       "%s must be a number of seconds above 0, not '%s'.",
                                       GS_STEP_TIMEOUT_VARIABLE, text));
    }
    return seconds;
}

gs_script gs_script_from(gs_experiment *experiment, const gs_json *options) {
    gs_json_doc *doc = gs_doc(experiment);
    const gs_json *invocation = gs_json_get(options, "invocation");
    gs_script script = {.experiment = experiment,
                        .path = gs_json_as_string(gs_json_at(gs_list(invocation, "script"), 0), ""),
                        .invocation = invocation,
                        .plan.steps = GS_CHECKED_STEPS,
                        .scratch = gs_settings_path(doc, options, "scratch"),
                        .executable = gs_settings_path(doc, options, "executable"),
                        .python = gs_settings_path(doc, options, "python"),
                        .words = spelled_list(doc, gs_list(options, "words")),
                        .writable = spelled_list(doc, gs_list(options, "writable")),
                        .trusted = gs_list(options, "trust"),
                        .overlays = gs_json_object(doc),
                        .is_guarded = true,
                        .step_timeout = chosen_step_timeout(experiment)};
    (void)gs_json_as_integer(gs_json_get(invocation, "steps"), &script.plan.steps);
    (void)gs_json_as_integer(gs_json_get(options, "seed"), &script.plan.seed);
    for (size_t i = 0; i < gs_json_count(script.writable); i++) {
        script.is_guarded &=
            strcmp(gs_json_as_string(gs_json_at(script.writable, i), ""), "/") != 0;
    }
    return script;
}

static _Noreturn void give_up(const gs_script *script, const char *what, int code) {
    gs_refuse_input(script->experiment, gs_json_format(gs_doc(script->experiment), "cannot %s: %s.",
                                                       what, strerror(code)));
}

static const char *new_folder(const gs_script *script) {
    gs_json_doc *doc = gs_doc(script->experiment);
    const char *pattern = gs_json_format(doc, "%s/XXXXXX", script->scratch);
    char *folder = gs_json_keep(doc, pattern, strlen(pattern));
    if (!folder || !mkdtemp(folder)) {
        give_up(script, gs_json_format(doc, "make a folder in %s", script->scratch), errno);
    }
    return folder;
}

static void add_word(gs_json_doc *doc, gs_json *command, const char *word) {
    gs_json_push(doc, command, gs_json_string(doc, word));
}

static void add_words(gs_json_doc *doc, gs_json *command, const gs_json *words) {
    for (size_t i = 0; i < gs_json_count(words); i++) {
        gs_json_push(doc, command, gs_json_at(words, i));
    }
}

/* The start of a command whose writes stay in that folder, but for those below gradsan's scratch.
 */
static gs_json *guard_command(const gs_script *script, const char *folder) {
    gs_json_doc *doc = gs_doc(script->experiment);
    gs_json *command = gs_json_array(doc);
    if (script->is_guarded) {
        add_word(doc, command, script->executable);
        add_word(doc, command, "--guard");
        add_word(doc, command, folder);
        add_word(doc, command, script->scratch);
        add_words(doc, command, script->writable);
        add_word(doc, command, "--");
    }
    return command;
}

static gs_child start(const gs_script *script, const gs_json *command, const char *folder) {
    gs_json_doc *doc = gs_doc(script->experiment);
    gs_json *variables = gs_json_object(doc);
    for (size_t i = 0; i < GS_COUNT(TRACKERS_OFF); i++) {
        gs_json_set_string(doc, variables, TRACKERS_OFF[i][0], TRACKERS_OFF[i][1]);
    }
    if (!getenv("PYTHONHASHSEED")) {
        gs_json_set_string(doc, variables, "PYTHONHASHSEED", "0");
    }
    gs_json_set_string(doc, variables, GS_RECORD_VARIABLE, folder);
    gs_json_set_string(doc, variables, "GRADSAN_PYTHON", script->python);
    gs_child child;
    int code = gs_child_start(&child, command, variables, gs_json_format(doc, "%s/output", folder));
    if (code) {
        give_up(script, gs_json_format(doc, "start %s", script->executable), code);
    }
    return child;
}

/* If the guard could not start in that folder, or had to stop its run. */
static void pass_on_refusal(const gs_script *script, const char *folder) {
    gs_json_doc *doc = gs_doc(script->experiment);
    if (gs_folder_has(folder, "refusal")) {
        gs_refuse_input(script->experiment,
                        gs_json_format(doc, "%s.", gs_folder_read(doc, folder, "refusal")));
    }
}

void gs_try_guard(gs_script *script) {
    if (script->is_guarded) {
        const char *folder = new_folder(script);
        gs_child child = start(script, guard_command(script, folder), folder);
        while (!gs_child_has_ended(&child)) {
            gs_pause(script->experiment);
        }
        pass_on_refusal(script, folder);
    }
}

static const char *overlay_for(gs_script *script, const gs_launch_plan *plan, const char *folder) {
    gs_json_doc *doc = gs_doc(script->experiment);
    if (plan->overlay && !gs_has(script->overlays, plan->overlay)) {
        gs_json_set_string(doc, script->overlays, plan->overlay, folder);
    }
    folder = plan->overlay ? gs_words(script->overlays, plan->overlay) : folder;
    return plan->uncached && !plan->overlay ? NULL : gs_json_format(doc, "%s/overlay", folder);
}

static void write_plan(gs_script *script, const gs_launch_plan *plan, const char *folder) {
    static const char *const RECORDS[] = {"gradients", "losses", "times", "updates"};
    gs_json_doc *doc = gs_doc(script->experiment);
    gs_json *entry = gs_json_object(doc);
    gs_json_set_integer(doc, entry, "steps", plan->steps);
    gs_json_set_integer(doc, entry, "seed", plan->seed);
    gs_json_set_integer(doc, entry, "shift", plan->shift);
    gs_json_set_string(doc, entry, "records", RECORDS[plan->records]);
    gs_json_set_bool(doc, entry, "watched", plan->watched);
    gs_json_set_bool(doc, entry, "kernels", plan->kernels);
    gs_json_set_bool(doc, entry, "suspects", plan->suspects);
    gs_json_set(doc, entry, "change",
                plan->change ? gs_variant_entry(doc, plan->change) : gs_json_null(doc));
    gs_json_set_bool(doc, entry, "uncached", plan->uncached);
    gs_json_set_string(doc, entry, "overlay", overlay_for(script, plan, folder));
    gs_json_set_bool(doc, entry, "eager", plan->eager);
    gs_json_set_bool(doc, entry, "without_dropout", plan->without_dropout);
    gs_json_set_bool(doc, entry, "in_float32", plan->in_float32);
    gs_json_set_bool(doc, entry, "nudges", plan->nudges);
    gs_json_set_integer(doc, entry, "eager_from", plan->eager_from);
    gs_json_set_bool(doc, entry, "pretends", plan->pretends);
    gs_json_set_bool(doc, entry, "drops_hooks", plan->drops_hooks);
    gs_json_set_number(doc, entry, "epsilon", plan->epsilon);
    gs_json *moves = gs_json_set(doc, entry, "moves", gs_json_array(doc));
    for (size_t i = 0; i < plan->move_count; i++) {
        gs_json_push(doc, moves, gs_json_integer(doc, plan->moves[i]));
    }
    gs_json *redraws = gs_json_set(doc, entry, "redraws", gs_json_array(doc));
    for (unsigned place = 0; plan->redraws >> place; place++) {
        if (plan->redraws >> place & 1) {
            gs_json_push(doc, redraws, gs_json_integer(doc, place));
        }
    }
    gradsan_error error;
    const char *text = gs_defer(script->experiment, free, gs_json_dump(doc, entry, NULL));
    if (!gs_folder_write(folder, "plan", text, &error)) {
        gs_refuse_input(script->experiment, gs_json_format(doc, "%s.", error.message));
    }
}

/* The next launch would find its peers' old addresses in a file store, and wait for them. */
static void remove_stores(const gs_script *script, const char *folder) {
    gs_json_doc *doc = gs_doc(script->experiment);
    const gs_json *names = gs_folder_names(doc, folder, ".who");
    for (size_t i = 0; i < gs_json_count(names); i++) {
        const gs_json *who =
            gs_record_file(doc, folder, gs_json_as_string(gs_json_at(names, i), ""));
        const char *store = gs_words(who, "store");
        char real[PATH_MAX];
        for (size_t j = 0; store && j < gs_json_count(script->writable); j++) {
            const char *writable = gs_json_as_string(gs_json_at(script->writable, j), "");
            if (realpath(store, real) && gs_path_below(real, writable)) {
                (void)unlink(store);
            }
        }
    }
}

/* Up to so many of the last lines that it printed, with no secret in them. */
static const char *last_lines(const gs_script *script, const gs_launch *launch, int lines) {
    gs_json_doc *doc = gs_doc(script->experiment);
    const char *text = gs_read_output(doc, launch->folder), *end = text + strlen(text);
    while (end > text && strchr(" \t\r\n", end[-1])) {
        end--;
    }
    const char *start = end;
    while (start > text && end - start < LAST_BYTES &&
           !(strchr("\r\n", start[-1]) && --lines == 0)) {
        start--;
    }
    return gs_json_format(doc, "%.*s", (int)(end - start), start);
}

static const char *failure_of(const gs_script *script, const gs_launch *launch, int status) {
    gs_json_doc *doc = gs_doc(script->experiment);
    if (!launch->report && !launch->was_stopped && status > 0) {
        static const char OURS[] = "gradsan: ";
        const char *said = last_lines(script, launch, LAST_LINES);
        gs_refuse_input(script->experiment,
                        said + (strncmp(said, OURS, strlen(OURS)) == 0 ? strlen(OURS) : 0));
    }
    double exit_status = gs_json_get_number(launch->report, "script_exit", 0);
    return !launch->report   ? "could not be stopped"
           : launch->failure ? launch->failure
           : exit_status > 0 ? gs_json_format(doc, "exited with status %.0f", exit_status)
           : exit_status < 0 ? gs_json_format(doc, "died of signal %.0f", -exit_status)
                             : NULL;
}

const gs_launch *gs_launch_script(gs_script *script, const char *doing,
                                  const gs_launch_plan *plan) {
    gs_experiment *experiment = script->experiment;
    gs_json_doc *doc = gs_doc(experiment);
    script->launches++;
    gs_begin_run(experiment, gs_json_format(doc, "%s (%s)", doing, script->path));
    const char *folder = new_folder(script);
    write_plan(script, plan, folder);
    gs_json *command = guard_command(script, folder);
    add_word(doc, command, script->executable);
    add_word(doc, command, "run");
    add_word(doc, command, "--json");
    add_word(doc, command, gs_json_format(doc, "%s/report.json", folder));
    if (plan->dump) {
        add_word(doc, command, "--dump");
        add_word(doc, command, plan->dump);
    }
    for (size_t i = 0; i < gs_json_count(script->trusted); i++) {
        const char *name = gs_json_as_string(gs_json_at(script->trusted, i), "");
        add_word(doc, command, gs_json_format(doc, "--trust=%s", name));
    }
    add_word(doc, command, "--");
    add_words(doc, command, script->words);

    double began = gs_monotonic_seconds();
    gs_child child = start(script, command, folder);
    gs_launch *launch = gs_allocate(experiment, 1, sizeof *launch);
    launch->failure =
        gs_stop_after_steps(experiment, &child, folder,
                            script->step_timeout ? script->step_timeout : STEP_TIMEOUT_SECONDS);
    pass_on_refusal(script, folder);
    if (!script->step_timeout) {
        script->step_timeout =
            fmax(SLOWEST * (gs_monotonic_seconds() - began), GS_PATIENCE_SECONDS);
    }
    remove_stores(script, folder);
    launch->folder = folder;
    launch->doing = doing;
    launch->was_stopped = gs_folder_has(folder, "stopped");
    launch->record = gs_record_load(doc, folder, false);
    launch->report = gs_record_file(doc, folder, "report.json");
    launch->failure = failure_of(script, launch, child.status);
    return launch;
}

const char *gs_launch_error(const gs_script *script, const gs_launch *launch) {
    gs_json_doc *doc = gs_doc(script->experiment);
    /* The first exception is the cause of the others, such as a launcher's. */
    const gs_json *first = gs_json_at(gs_folder_names(doc, launch->folder, ".error"), 0);
    const char *line = first ? gs_folder_read(doc, launch->folder, gs_json_as_string(first, ""))
                             : last_lines(script, launch, 1);
    line += strspn(line, " \t");
    const char *masked = gs_defer(script->experiment, free, gs_masked(line, GS_SYNTAX_PLAIN, NULL));
    return *masked ? gs_json_format(doc, "%.*s", LONGEST_LINE, masked) : "it printed nothing";
}

void gs_refuse_script(const gs_script *script, const gs_launch *launch, const char *when) {
    gs_refuse_input(script->experiment,
                    gs_json_format(gs_doc(script->experiment), "%s %s%s:\n%s", script->path,
                                   launch->failure, when, last_lines(script, launch, LAST_LINES)));
}
