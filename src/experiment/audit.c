#include "experiment/audit.h"

#include "base/suggest.h"
#include "experiment/task.h"
#include "job/folder.h"
#include "memory/host.h"
#include "report/amend.h"
#include "report/catalogue.h"
#include "report/query.h"
#include "report/survey.h"
#include "stats/cpu/kernels.h"

#include <string.h>

#define TASK_SECONDS 900.0
#define HOST_BYTES_PER_TASK ((int64_t)2 << 30)
#define GPU_BYTES_PER_TASK ((int64_t)4 << 30)
#define NOT_REACHED "the audit ended first"

static const char *const PASSED_ON[] = {"device", "seed", NULL};

/* An entry of the catalogue, or a program of the sweep. */
typedef struct row {
    const char *label;
    const gs_json *entry;
    const char *producer, *normaliser; /* if there is no entry */
    bool applies;                      /* to this device */
    gs_task task;
} row;

typedef struct audit {
    gs_experiment *experiment;
    gs_json_doc *doc;
    const gs_json *options, *baseline, *offsets;
    const gs_json *machine; /* what the task `probe` found */
    const char *device;
    const char *python; /* that runs the tasks, or NULL for forks */
    row *rows;
    size_t count, applicable, ended;
} audit;

static bool holds(const gs_json *strings, const char *wanted) {
    for (size_t i = 0; i < gs_json_count(strings); i++) {
        if (strcmp(gs_json_as_string(gs_json_at(strings, i), ""), wanted) == 0) {
            return true;
        }
    }
    return false;
}

static const char *joined(gs_json_doc *doc, const gs_json *strings, const char *between) {
    const char *all = "";
    for (size_t i = 0; i < gs_json_count(strings); i++) {
        all = gs_json_format(doc, "%s%s%s", all, i ? between : "",
                             gs_json_as_string(gs_json_at(strings, i), ""));
    }
    return all;
}

/* ---- What to run, and on what ---- */

static _Noreturn void refuse_name(const audit *all, const char *name, const gs_json *known) {
    gs_suggestion guess = {.typed = name, .length = strlen(name)};
    for (size_t i = 0; i < gs_json_count(known); i++) {
        gs_suggestion_consider(&guess, gs_json_as_string(gs_json_at(known, i), ""));
    }
    const char *hint = guess.best
                           ? gs_json_format(all->doc, "Did you mean %s?", guess.best)
                           : gs_json_format(all->doc, "It has %s.", joined(all->doc, known, ", "));
    gs_refuse_input(
        all->experiment,
        gs_json_format(all->doc, "--only %s: the catalogue has no such entry. %s", name, hint));
}

static gs_json *chosen_entries(const audit *all) {
    gs_json_doc *doc = all->doc;
    gradsan_error error;
    const gs_json *entries =
        gs_catalogue_load(doc, gs_settings_path(doc, all->options, "catalogue"), &error);
    if (!entries) {
        gs_refuse_input(all->experiment, error.message);
    }
    const gs_json *only = gs_list(all->options, "only");
    gs_json *known = gs_json_array(doc), *chosen = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        const char *id = gs_json_get_string(gs_json_at(entries, i), "id", "");
        gs_json_push(doc, known, gs_json_string(doc, id));
        if (!gs_json_count(only) || holds(only, id)) {
            gs_json_push(doc, chosen, gs_json_at(entries, i));
        }
    }
    for (size_t i = 0; i < gs_json_count(only); i++) {
        const char *name = gs_json_as_string(gs_json_at(only, i), "");
        if (!holds(known, name)) {
            refuse_name(all, name, known);
        }
    }
    return chosen;
}

static const gs_json *load_baseline(const audit *all) {
    const char *path = gs_settings_path(all->doc, all->options, "baseline_path");
    gradsan_error error;
    const gs_json *baseline = path ? gs_baseline_load(all->doc, path, &error) : NULL;
    if (path && !baseline) {
        gs_refuse_input(all->experiment, gs_json_format(all->doc, "--baseline: %s", error.message));
    }
    return baseline;
}

static gs_task task_of(const audit *all, const char *module, gs_json **words) {
    *words = gs_task_words(all->doc, all->options, PASSED_ON);
    return (gs_task){
        .module = module, .words = *words, .python = all->python, .seconds = TASK_SECONDS};
}

static void add_option(gs_json_doc *doc, gs_json *words, const char *name, const char *value) {
    gs_json_push(doc, words, gs_json_string(doc, gs_json_format(doc, "%s:str=%s", name, value)));
}

static gs_task run_probe(const audit *all) {
    gs_json *words = NULL;
    gs_task probe = task_of(all, "probe", &words);
    gs_task_start(all->experiment, all->options, &probe);
    while (!gs_task_has_ended(all->experiment, &probe)) {
        gs_pause(all->experiment);
    }
    return probe;
}

/* Tasks are forks, which start at once, unless those fail on this machine. */
static void probe_machine(audit *all, bool can_fork) {
    const char *own_python = gs_settings_path(all->doc, all->options, "executable");
    all->python = can_fork ? NULL : own_python;
    gs_task probe = run_probe(all);
    if (can_fork && probe.failure && !probe.is_refused) {
        all->python = own_python;
        probe = run_probe(all);
    }
    if (probe.failure) {
        const char *lead = probe.is_refused ? "" : "the device is unusable: ";
        gs_refuse_input(all->experiment, gs_json_format(all->doc, "%s%s", lead, probe.failure));
    }
    all->machine = probe.result;
    all->device = gs_json_get_string(gs_json_get(probe.result, "environment"), "device", "");
}

static void add_entry(audit *all, const gs_json *entry) {
    gs_json *words = NULL;
    row *added = &all->rows[all->count++];
    *added = (row){.label = gs_json_get_string(entry, "id", ""),
                   .entry = entry,
                   .applies = holds(gs_list(entry, "devices"), all->device),
                   .task = task_of(all, "entry", &words)};
    add_option(all->doc, words, "id", added->label);
    all->applicable += added->applies;
}

static void add_program(audit *all, const char *producer, const char *normaliser) {
    gs_json *words = NULL;
    all->rows[all->count++] =
        (row){.label = gs_json_format(all->doc, "%s → %s", producer, normaliser),
              .producer = producer,
              .normaliser = normaliser,
              .applies = true,
              .task = task_of(all, "sweep", &words)};
    add_option(all->doc, words, "producer", producer);
    add_option(all->doc, words, "normaliser", normaliser);
    all->applicable++;
}

static void list_rows(audit *all, const gs_json *entries, const gs_json *loaded) {
    const gs_json *producers = gs_list(loaded, "producers");
    const gs_json *normalisers = gs_list(loaded, "normalisers");
    size_t each = gs_json_count(normalisers);
    size_t programs =
        gs_json_get_bool(all->options, "sweep", false) ? gs_json_count(producers) * each : 0;
    all->offsets = gs_list(loaded, "offsets");
    all->rows = gs_allocate(all->experiment, gs_json_count(entries) + programs + 1, sizeof(row));
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        add_entry(all, gs_json_at(entries, i));
    }
    for (size_t i = 0; each && i < programs; i++) {
        add_program(all, gs_json_as_string(gs_json_at(producers, i / each), ""),
                    gs_json_as_string(gs_json_at(normalisers, i % each), ""));
    }
}

/* ---- The report ---- */

typedef struct status {
    const char *name, *reason;
} status;

static const char *failure_of(const row *one) {
    return one->task.has_ended ? one->task.failure : NOT_REACHED;
}

/* A fault is absent only if its check finished. Some faults only ever draw a warning. */
static status status_of(gs_json_doc *doc, const row *one) {
    const gs_json *result = one->task.result, *missing = gs_list(result, "missing");
    if (!one->applies || gs_json_count(missing)) {
        const char *needed = one->applies ? joined(doc, missing, ", ")
                                          : joined(doc, gs_list(one->entry, "devices"), " or ");
        return (status){"not-applicable", gs_json_format(doc, "needs %s", needed)};
    }
    gradsan_verdict verdict = gs_report_verdict(result);
    if (verdict == GRADSAN_FAULT ||
        (verdict == GRADSAN_WARN && gs_json_get_bool(one->entry, "warn_counts", false))) {
        return (status){"present", NULL};
    }
    if (failure_of(one) || verdict == GRADSAN_INCONCLUSIVE) {
        return (status){"inconclusive",
                        failure_of(one) ? failure_of(one) : gs_words(result, "reason")};
    }
    return (status){"absent", verdict == GRADSAN_WARN ? "a small inconsistency remains" : NULL};
}

static gs_json *stored_entry(gs_json_doc *doc, const row *one) {
    static const char *const copied[] = {"id", "title", "mechanism", "cure"};
    gs_json *stored = gs_json_object(doc);
    for (size_t i = 0; i < GS_COUNT(copied); i++) {
        gs_copy_member(doc, stored, one->entry, copied[i]);
    }
    status found = status_of(doc, one);
    gs_json_set_string(doc, stored, "url", gs_catalogue_url(one->entry));
    gs_json_set_string(doc, stored, "status", found.name);
    gs_json_set_string(doc, stored, "reason", found.reason);
    gs_copy_member(doc, stored, gs_json_at(gs_list(one->task.result, "findings"), 0), "check");
    gs_json *skipped = gs_report_list(doc, stored, "skipped");
    const gs_json *checks = gs_list(one->task.result, "checks");
    for (size_t i = 0; i < gs_json_count(checks); i++) {
        if (!gs_json_get_bool(gs_json_at(checks, i), "ran", false)) {
            gs_json_push(doc, skipped, gs_json_at(checks, i));
        }
    }
    return stored;
}

static gs_json *stored_cell(const audit *all, const row *one, size_t place) {
    gs_json_doc *doc = all->doc;
    const gs_json *cell = gs_json_at(gs_list(one->task.result, "cells"), place);
    gs_json *stored = gs_json_object(doc);
    gs_json_set_string(doc, stored, "producer", one->producer);
    gs_json_set_string(doc, stored, "normaliser", one->normaliser);
    gs_json_set(doc, stored, "offset", gs_json_at(all->offsets, place));
    gs_report_set_verdict(doc, stored, gs_report_verdict(cell),
                          cell ? gs_words(cell, "reason") : failure_of(one));
    gs_copy_member(doc, stored, cell, "error");
    gs_copy_member(doc, stored, cell, "floor");
    return stored;
}

static gs_json *report_of(const audit *all) {
    gs_json_doc *doc = all->doc;
    gs_json *report = gs_report_new(doc, "audit", NULL);
    gs_copy_member(doc, report, all->machine, "environment");
    gs_json *entries = gs_report_list(doc, report, "audit");
    for (const row *one = all->rows; one < all->rows + all->count; one++) {
        if (one->entry) {
            gs_json_push(doc, entries, stored_entry(doc, one));
        }
        for (size_t place = 0; !one->entry && place < gs_json_count(all->offsets); place++) {
            gs_json_push(doc, gs_report_list(doc, report, "sweep"), stored_cell(all, one, place));
        }
    }
    return gs_survey_conclude(doc, report, all->baseline);
}

/* ---- Running ---- */

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* As many as there are cores, and as fit in half of the available memory, and on the GPU. */
static int64_t jobs_at_once(const audit *all) {
    int64_t jobs = 0, free_bytes = 0;
    if (!gs_json_as_integer(gs_json_get(all->options, "jobs"), &jobs)) {
        jobs = smaller(gs_usable_cpus(), gs_host_available() / 2 / HOST_BYTES_PER_TASK);
        if (gs_json_as_integer(gs_json_get(all->machine, "free_gpu_bytes"), &free_bytes)) {
            jobs = smaller(jobs, free_bytes / GPU_BYTES_PER_TASK);
        }
    }
    return jobs > 1 ? jobs : 1;
}

static bool is_running(const row *one) {
    return one->task.worker && !one->task.has_ended;
}

static void show_progress(const audit *all) {
    gs_json *labels = gs_json_array(all->doc);
    for (const row *one = all->rows; one < all->rows + all->count; one++) {
        if (is_running(one)) {
            gs_json_push(all->doc, labels, gs_json_string(all->doc, one->label));
        }
    }
    gs_begin_counted(all->experiment,
                     gs_json_format(all->doc, "checking %s", joined(all->doc, labels, ", ")),
                     gs_json_format(all->doc, "%zu of %zu cases left", all->applicable - all->ended,
                                    all->applicable));
}

/* Starts tasks until that many are running, or none is left. Returns whether any is running. */
static bool start_more(audit *all, int64_t jobs) {
    int64_t running = 0;
    for (row *one = all->rows; one < all->rows + all->count && running < jobs; one++) {
        if (one->applies && !one->task.worker) {
            gs_task_start(all->experiment, all->options, &one->task);
            all->ended += one->task.has_ended;
        }
        running += is_running(one);
    }
    return running > 0;
}

static void await_one(audit *all) {
    for (size_t before = all->ended; all->ended == before;) {
        gs_pause(all->experiment);
        for (row *one = all->rows; one < all->rows + all->count; one++) {
            all->ended += is_running(one) && gs_task_has_ended(all->experiment, &one->task);
        }
    }
}

/* If several tasks were all refused alike, it is the machine that lacks something. */
static const char *common_refusal(const audit *all) {
    const char *refusal = NULL;
    for (const row *one = all->rows; one < all->rows + all->count; one++) {
        if (!one->applies) {
            continue;
        }
        if (!one->task.is_refused || (refusal && strcmp(refusal, one->task.failure) != 0)) {
            return NULL;
        }
        refusal = one->task.failure;
    }
    return all->applicable > 1 ? refusal : NULL;
}

gs_json *gs_audit(gs_experiment *experiment, const gs_json *options) {
    audit all = {.experiment = experiment, .doc = gs_doc(experiment), .options = options};
    const gs_json *entries = chosen_entries(&all);
    all.baseline = load_baseline(&all);
    gs_progress(experiment, "loading PyTorch", true);
    const gs_json *loaded = gs_ask(experiment, "load", NULL);
    probe_machine(&all, gs_json_get_bool(loaded, "can_fork", false));
    list_rows(&all, entries, loaded);
    if (all.applicable && strcmp(all.device, "cpu") == 0) {
        gs_ask(experiment, "study_processor", NULL);
    }
    gs_publish(experiment, report_of(&all));
    for (int64_t jobs = jobs_at_once(&all); start_more(&all, jobs);) {
        show_progress(&all);
        await_one(&all);
        gs_publish(experiment, report_of(&all));
    }
    const char *refusal = common_refusal(&all);
    if (refusal) {
        gs_refuse_input(experiment, refusal);
    }
    return report_of(&all);
}
