#include "experiment/versions.h"

#include "base/clock.h"
#include "experiment/installs.h"
#include "experiment/task.h"
#include "io/file.h"
#include "job/folder.h"
#include "report/amend.h"
#include "report/query.h"
#include "report/survey.h"
#include "run/program.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A share of a --timeout that is already spent must not mean that there is no limit. */
#define SHORTEST_SECONDS 1e-3

static const char *const PASSED_ON[] = {"case",     "script", "arguments", "steps",
                                        "writable", "device", "seed",      NULL};

/* One install. What is not known yet is NULL. */
typedef struct row {
    const char *python; /* as the user named it */
    const char *path;   /* at which to look for it, or NULL if `torch` is to be installed */
    const char *torch, *device, *mechanism, *reason;
    gradsan_verdict verdict;
    bool misses_gpu; /* its build cannot use the machine's GPU */
    bool is_refused;
    const gs_json *cures; /* whether each works, by name */
} row;

typedef struct survey {
    gs_experiment *experiment;
    gs_json_doc *doc;
    const gs_json *options;
    row *rows;
    size_t count;
    double deadline; /* or 0 */
} survey;

static void add_row(survey *all, const char *python, const char *path, const char *torch) {
    for (size_t i = 0; path && i < all->count; i++) {
        if (strcmp(all->rows[i].path, path) == 0) {
            return;
        }
    }
    all->rows[all->count++] = (row){.python = python,
                                    .path = path,
                                    .torch = torch,
                                    .verdict = GRADSAN_INCONCLUSIVE,
                                    .reason = "not reached"};
}

static void list_installs(survey *all) {
    const gs_json *pythons = gs_list(all->options, "python"), *versions = NULL;
    const char *listed = gs_json_get_string(all->options, "torch", NULL);
    gradsan_error error;
    if (listed) {
        versions = gs_parse_versions(all->doc, listed, &error);
        if (!versions) {
            gs_refuse_input(all->experiment, error.message);
        }
    }
    size_t most = gs_json_count(pythons) + gs_json_count(versions);
    if (!most) {
        gs_refuse_input(all->experiment,
                        "name the installs to compare, with --python EXE or --torch LIST.");
    }
    all->rows = gs_allocate(all->experiment, most, sizeof *all->rows);
    for (size_t i = 0; i < gs_json_count(pythons); i++) {
        const char *path = gs_spelled_path(all->doc, gs_json_at(gs_list(all->options, "paths"), i));
        add_row(all, gs_json_as_string(gs_json_at(pythons, i), ""), path ? path : "", NULL);
    }
    for (size_t i = 0; i < gs_json_count(versions); i++) {
        add_row(all, NULL, NULL, gs_json_as_string(gs_json_at(versions, i), ""));
    }
}

/* ---- The report ---- */

static bool is_clean(gradsan_verdict verdict) {
    return verdict == GRADSAN_PASS || verdict == GRADSAN_WARN;
}

static bool ran_on(const row *install, const char *device) {
    return install->device && strcmp(install->device, device) == 0;
}

/* The device on which an install should have run, if it ran on another; else NULL. */
static const char *missed_device(const survey *all, const row *install) {
    for (const row *other = all->rows; other < all->rows + all->count; other++) {
        bool leads = ran_on(install, "cpu") || other->verdict == GRADSAN_FAULT;
        if (leads && other->device && !ran_on(install, other->device)) {
            return other->device;
        }
    }
    return install->misses_gpu ? "cuda" : NULL;
}

static gs_json *stored_row(const survey *all, const row *install) {
    gs_json_doc *doc = all->doc;
    gs_json *entry = gs_json_object(doc);
    gs_json_set_string(doc, entry, "torch", install->torch);
    gs_json_set_string(doc, entry, "python", install->python);
    gs_json_set_string(doc, entry, "device", install->device);
    gs_json_set_string(doc, entry, "mechanism", install->mechanism);
    gs_json_set_bool(doc, entry, "misses_gpu", install->misses_gpu);
    gs_json_set(doc, entry, "cures", gs_json_copy(doc, install->cures));
    gs_report_set_verdict(doc, entry, install->verdict, install->reason);
    /* A fault belongs to a device, so a pass on another one says nothing of it. */
    const char *missed = missed_device(all, install);
    if (missed && is_clean(install->verdict)) {
        const char *used = install->device ? install->device : "another device";
        gs_report_set_verdict(
            doc, entry, GRADSAN_INCONCLUSIVE,
            gs_json_format(doc, "it ran on %s, which says nothing of %s", used, missed));
    }
    return entry;
}

/* NULL unless all that got so far ran on one. */
static const char *common_device(const survey *all) {
    const char *device = NULL;
    for (const row *install = all->rows; install < all->rows + all->count; install++) {
        if (device && install->device && !ran_on(install, device)) {
            return NULL;
        }
        device = device ? device : install->device;
    }
    return device;
}

static gs_json *invocation_of(gs_json_doc *doc, const gs_json *options) {
    gs_json *invocation = gs_json_object(doc);
    gs_json *words = gs_json_set(doc, invocation, "script", gs_json_array(doc));
    const gs_json *arguments = gs_list(options, "arguments");
    gs_json_push(doc, words, gs_json_get(options, "script"));
    for (size_t i = 0; i < gs_json_count(arguments); i++) {
        gs_json_push(doc, words, gs_json_at(arguments, i));
    }
    gs_copy_member(doc, invocation, options, "steps");
    return invocation;
}

static gs_json *report_of(const survey *all) {
    gs_json_doc *doc = all->doc;
    const char *script = gs_words(all->options, "script");
    gs_json *report =
        gs_report_new(doc, "versions", script ? script : gs_words(all->options, "case"));
    if (script) {
        gs_json_set(doc, report, "invocation", invocation_of(doc, all->options));
    }
    gs_json *environment = gs_json_get(report, "environment");
    int64_t seed = 0;
    (void)gs_json_as_integer(gs_json_get(all->options, "seed"), &seed);
    gs_json_set_string(doc, environment, "device", common_device(all));
    gs_json_set_integer(doc, environment, "seed", seed);
    gs_json *rows = gs_json_set(doc, report, "versions", gs_json_array(doc));
    for (size_t i = 0; i < all->count; i++) {
        gs_json_push(doc, rows, stored_row(all, &all->rows[i]));
    }
    return gs_survey_conclude(doc, report, NULL);
}

/* Takes in what the task has published. Unless it has finished, `failure` says why not. */
static void enter(const survey *all, row *install, const gs_json *result, const char *failure) {
    gradsan_verdict verdict = gs_report_verdict(result);
    install->verdict = failure && is_clean(verdict) ? GRADSAN_INCONCLUSIVE : verdict;
    install->reason = failure ? failure : gs_words(result, "reason");
    install->torch = gs_json_get_string(result, "torch", install->torch);
    install->device = gs_words(result, "device");
    install->mechanism = gs_words(result, "mechanism");
    install->misses_gpu = gs_json_get_bool(result, "misses_gpu", false);
    install->cures = gs_json_get(result, "cures");
    gs_publish(all->experiment, report_of(all));
}

/* ---- Checking one install ---- */

/* `run` is the install's own count, or empty. */
static const char *count_of(const survey *all, size_t place, const char *run) {
    return gs_json_format(all->doc, "install %zu of %zu%s%s", place + 1, all->count,
                          *run ? ", " : "", run);
}

static const char *find_python(const survey *all, const row *install, const char **failure) {
    if (!install->path) {
        gs_begin_counted(all->experiment,
                         gs_json_format(all->doc, "installing torch %s", install->torch),
                         count_of(all, (size_t)(install - all->rows), ""));
        return gs_provide_install(all->experiment, all->options, install->torch, failure);
    }
    char *found = gs_allocate(all->experiment, PATH_MAX, 1);
    if (gs_find_program(install->path, found)) {
        return found;
    }
    struct stat status;
    *failure = stat(install->path, &status) != 0 ? "no such program"
               : S_ISDIR(status.st_mode)
                   ? "it is a folder; name the interpreter in it, such as bin/python"
                   : "it cannot be run";
    return NULL;
}

/* As an absolute path. */
static const char *folder_of(gs_json_doc *doc, const char *program) {
    char here[PATH_MAX];
    if (program[0] != '/' && getcwd(here, sizeof here)) {
        program = gs_json_format(doc, "%s/%s", here, program);
    }
    return gs_json_format(doc, "%.*s", (int)(gs_base_name(program) - program) - 1, program);
}

/* The last link is not followed, since an environment is known by its link. */
static bool is_own(const survey *all, const char *python) {
    const char *own = gs_settings_path(all->doc, all->options, "executable");
    char ours[PATH_MAX], theirs[PATH_MAX];
    return own && strcmp(gs_base_name(own), gs_base_name(python)) == 0 &&
           realpath(folder_of(all->doc, own), ours) &&
           realpath(folder_of(all->doc, python), theirs) && strcmp(ours, theirs) == 0;
}

static gs_json *variables_for(const survey *all, const char *python) {
    gs_json_doc *doc = all->doc;
    gs_json *variables = is_own(all, python) ? gs_json_object(doc) : gs_foreign_variables(doc);
    if (gs_has(all->options, "script")) {
        /* A command such as `torchrun` or `python` must be that install's. */
        const char *rest = getenv("PATH");
        gs_json_set_string(
            doc, variables, "PATH",
            gs_json_format(doc, "%s:%s", folder_of(doc, python), rest ? rest : "/bin:/usr/bin"));
    }
    return variables;
}

/* One install that hangs must leave time for the others. The executable stops the last. */
static double share_of_time(const survey *all, size_t place) {
    size_t left = all->count - place;
    if (all->deadline == 0 || left == 1) {
        return 0;
    }
    double share = (all->deadline - gs_monotonic_seconds()) / (double)left;
    return share > SHORTEST_SECONDS ? share : SHORTEST_SECONDS;
}

static void follow(const survey *all, size_t place, gs_task *task) {
    const char *shown = "", *run = "";
    while (!gs_task_has_ended(all->experiment, task)) {
        if (strcmp(shown, gs_worker_activity(task->worker)) != 0 ||
            !gs_note_is(&task->worker->run, run)) {
            run = gs_json_format(all->doc, "%s", task->worker->run.kind);
            shown = gs_json_format(all->doc, "%s", gs_worker_activity(task->worker));
            gs_begin_counted(all->experiment, shown, count_of(all, place, run));
            enter(all, &all->rows[place], gs_worker_report(all->doc, task->worker, NULL),
                  "not finished");
        }
        gs_pause(all->experiment);
    }
    gs_json *request = gs_json_object(all->doc);
    gs_json_set_string(all->doc, request, "text", gs_read_output(all->doc, task->worker->folder));
    gs_ask(all->experiment, "show", request);
}

static void check(const survey *all, size_t place) {
    row *install = &all->rows[place];
    gs_task task = {.module = "version", .words = gs_task_words(all->doc, all->options, PASSED_ON)};
    task.python = find_python(all, install, &task.failure);
    if (task.python) {
        install->python = install->python ? install->python : task.python;
        task.variables = variables_for(all, task.python);
        task.seconds = share_of_time(all, place);
        gs_task_start(all->experiment, all->options, &task);
        follow(all, place, &task);
    }
    install->is_refused = task.is_refused;
    enter(all, install, task.result, task.failure);
}

gs_json *gs_versions(gs_experiment *experiment, const gs_json *options) {
    double timeout = gs_json_get_number(options, "timeout", 0);
    survey all = {.experiment = experiment,
                  .doc = gs_doc(experiment),
                  .options = options,
                  .deadline = timeout > 0 ? gs_monotonic_seconds() + timeout : 0};
    list_installs(&all);
    gs_publish(experiment, report_of(&all));
    size_t refusals = 0;
    for (size_t place = 0; place < all.count; place++) {
        check(&all, place);
        refusals += all.rows[place].is_refused;
    }
    if (refusals == all.count) {
        gs_refuse_input(experiment, all.rows[0].reason);
    }
    return report_of(&all);
}
