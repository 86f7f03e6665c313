#include "job/gather.h"

#include "io/file.h"
#include "job/folder.h"
#include "job/id.h"
#include "job/place.h"
#include "job/processes.h"
#include "render/saved.h"
#include "report/accept.h"
#include "report/amend.h"
#include "report/coverage.h"
#include "report/failure.h"
#include "report/query.h"
#include "report/ranks.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static gs_json *report_of_blocker(gs_json_doc *doc, const char *reason) {
    gs_json *report = gs_report_new(doc, "run", NULL);
    gs_report_set_verdict(doc, report, GRADSAN_INCONCLUSIVE, reason);
    gs_json_set(doc, report, "coverage", gs_coverage_new(doc, NULL, 0, 0));
    return report;
}

gs_json *gs_job_command_report(gs_json_doc *doc, const int *status) {
    bool complete = status && *status >= 0;
    gs_json *report = report_of_blocker(
        doc, complete
                 ? "No backward pass was checked in any process that could be watched: the job "
                   "did not train, or Python ran with -I, in a container or on another machine."
                 : "The command had not finished, and no check had found a fault.");
    gs_json_set(doc, report, "script_exit",
                status ? gs_json_integer(doc, *status) : gs_json_null(doc));
    gs_json_set_bool(doc, report, "complete", complete);
    return report;
}

static const char *name_at(const gs_json *names, size_t index) {
    return gs_json_as_string(gs_json_at(names, index), "");
}

static gs_json *read_report(gs_json_doc *doc, const char *folder, const char *name) {
    const char *text = gs_folder_read(doc, folder, name);
    return gs_report_parse(doc, text, strlen(text), NULL);
}

static bool is_complete(const gs_json *report) {
    return gs_json_get_bool(report, "complete", true);
}

static bool has_checks(const gs_json *report) {
    return gs_json_count(gs_list(report, "checks")) > 0;
}

/* A process starts its record as it first compiles, so one with no check may be about to train. */
static bool counts(const gs_json *record) {
    return gs_report_has_results(record) || (!is_complete(record) && !has_checks(record));
}

static bool lower_rank(const gs_json *a, const gs_json *b) {
    return gs_json_get_number(a, "rank", INT32_MAX) < gs_json_get_number(b, "rank", INT32_MAX);
}

static void add_unwatched(gs_json_doc *doc, gs_json *parts, const char *folder) {
    const gs_json *names = gs_folder_names(doc, folder, ".unwatched");
    for (size_t i = 0; i < gs_json_count(names); i++) {
        char mark[64];
        long id = strtol(name_at(names, i), NULL, 10);
        (void)snprintf(mark, sizeof mark, "%ld.watched", id);
        if (!gs_folder_has(folder, mark)) {
            gs_json *part = report_of_blocker(doc, gs_folder_read(doc, folder, name_at(names, i)));
            gs_json_set_integer(doc, gs_json_push(doc, parts, part), "process", id);
        }
    }
}

/* Those that have not compiled yet have no record to say that they are unfinished. */
static void note_lingering(gs_json_doc *doc, const char *folder, gs_json *report) {
    const gs_json *ids = gs_lingering(doc, folder, false);
    if (gs_json_count(ids) && !gs_report_blocker(report)) {
        char reason[128];
        (void)snprintf(reason, sizeof reason,
                       "Process %.0f had loaded PyTorch, and was still running when the job ended.",
                       gs_figure_at(ids, 0));
        gs_report_cut_short(doc, report, reason);
    }
}

/* A rank that trains eagerly has no say, and yet is not missing. */
static void add_eager_ranks(gs_json_doc *doc, gs_json *parts, const gs_json *silent) {
    gs_json *seen = gs_json_object(doc);
    size_t count = gs_json_count(parts);
    for (size_t i = 0; i < count + gs_json_count(silent); i++) {
        gs_json *record = i < count ? gs_json_at(parts, i) : gs_json_at(silent, i - count);
        char rank[32];
        (void)snprintf(rank, sizeof rank, "%g", gs_figure(record, "rank"));
        bool trains = gs_has(record, "rank") && gs_has(gs_json_get(record, "coverage"), "steps");
        if (i >= count && trains && !gs_json_get(seen, rank)) {
            gs_json_push(doc, parts, record);
        }
        if (i < count || trains) {
            gs_json_set_bool(doc, seen, rank, true);
        }
    }
}

/* The reports to merge. If no process has a say, it is the one that tells best why. */
static gs_json *parts_of(gs_json_doc *doc, const char *folder, gs_json *top, const char *id) {
    gs_json *parts = gs_json_array(doc), *silent = gs_json_array(doc), *fallback = top;
    gs_json_push(doc, gs_report_has_results(top) ? parts : silent, top);
    const gs_json *names = gs_folder_names(doc, folder, ".record");
    for (size_t i = 0; i < gs_json_count(names); i++) {
        gs_json *record = read_report(doc, folder, name_at(names, i));
        if (!record) {
            gs_json_push(doc, parts,
                         report_of_blocker(doc, "A process could not save its report."));
        } else if (counts(record)) {
            gs_json_push(doc, parts, record);
        } else {
            fallback = has_checks(fallback) ? fallback : record;
            gs_json_push(doc, silent, record);
        }
    }
    add_eager_ranks(doc, parts, silent);
    gs_assign_jobs(doc, folder, parts, id);
    gs_json_sort(doc, parts, lower_rank);
    add_unwatched(doc, parts, folder);
    if (!gs_json_count(parts)) {
        gs_json_push(doc, parts, fallback);
    }
    return parts;
}

/* Whether the job is one rank by its process group alone, as when each is started by hand. A
 * process that started others, or that a launcher started, answers for the whole group. */
static bool is_lone_rank(gs_json_doc *doc, const char *folder, const gs_json *settings,
                         const gs_json *report) {
    return !gs_has(settings, "rank") && gs_has(report, "rank") && gs_folder_has(folder, "leader") &&
           gs_json_count(gs_folder_names(doc, folder, ".watched")) == 1 &&
           gs_json_count(gs_folder_names(doc, folder, ".record")) <= !gs_folder_has(folder, "top");
}

static gs_json *gather(gs_json_doc *doc, const char *folder, const gs_json *settings,
                       gs_json *top) {
    const gs_json *parts = parts_of(doc, folder, top, gs_json_get_string(settings, "job", ""));
    for (size_t i = 0; i < gs_json_count(parts); i++) {
        gs_copy_member(doc, gs_json_at(parts, i), settings, "subject");
    }
    gs_json *report = gs_report_merge_list(doc, parts);
    if (!report) {
        return NULL;
    }
    if (!gs_has(report, "job") && !gs_has(report, "world_size")) {
        gs_copy_member(doc, report, settings, "job");
    }
    gs_copy_member(doc, report, settings, "invocation");
    gs_copy_member(doc, report, settings, "strict");
    gs_copy_member(doc, report, top, "script_exit");
    gs_json_set_bool(doc, report, "complete", is_complete(report));
    if (!is_complete(top) && is_complete(report)) {
        gs_report_cut_short(doc, report, gs_report_blocker(top));
    }
    if (gs_has(top, "script_exit")) {
        note_lingering(doc, folder, report);
    }
    const gs_json *notes = gs_folder_names(doc, folder, ".note");
    for (size_t i = 0; i < gs_json_count(notes); i++) {
        gs_report_add_note(doc, report, gs_folder_read(doc, folder, name_at(notes, i)));
    }
    if (!gs_folder_has(folder, "settings")) {
        gs_report_mark_inconclusive(
            doc, report,
            "gradsan's temporary folder was removed, and with it the reports of "
            "other processes.");
    }
    gs_report_note_exit(doc, report);
    if (!gs_has(settings, "rank") && !is_lone_rank(doc, folder, settings, report)) {
        gs_ranks_demand(doc, report);
    }
    gs_accept(doc, report, gs_list(settings, "baseline"));
    return report;
}

static bool keeps_files(const gs_json *settings) {
    bool any = false;
    for (size_t i = 0; i < GS_COUNT(gs_saved_formats); i++) {
        any = any || gs_has(settings, gs_saved_formats[i].flag);
    }
    return any;
}

static gs_json *publish(gs_json_doc *doc, const char *folder, const gs_json *settings, gs_json *top,
                        bool last) {
    gs_json *result = gs_json_object(doc), *unsaved = gs_report_list(doc, result, "unsaved");
    gs_json *report = last || keeps_files(settings) ? gather(doc, folder, settings, top) : NULL;
    /* Nothing told rank 0 that it has peers, so it keeps the name that it began with. */
    int64_t rank =
        is_lone_rank(doc, folder, settings, report) ? (int64_t)gs_figure(report, "rank") : 0;
    for (size_t i = 0; i < GS_COUNT(gs_saved_formats); i++) {
        const char *path = gs_settings_path(doc, settings, gs_saved_formats[i].flag);
        if (!path || (!last && gs_file_is_stream(path))) {
            continue;
        }
        gs_text ranked = {0};
        gradsan_error error;
        gs_add_ranked_path(&ranked, path, rank);
        if (report && !ranked.failed &&
            !gs_report_save(report, gs_saved_formats[i].format, rank ? ranked.data : path,
                            &error)) {
            gs_json_push(doc, unsaved, gs_json_string(doc, error.message));
        }
        gs_text_free(&ranked);
    }
    gs_json_set(doc, result, "report", last ? report : gs_json_null(doc));
    return gs_json_failed(doc) ? NULL : result;
}

/* The top process and its monitor take turns, so that a report never replaces a later one. */
static int lock(const char *folder) {
    int descriptor = open(folder, O_RDONLY | O_CLOEXEC);
    (void)flock(descriptor, LOCK_EX);
    return descriptor;
}

static void unlock(int descriptor) {
    /* Another thread may have forked meanwhile, and so closing would not do. */
    (void)flock(descriptor, LOCK_UN);
    (void)close(descriptor);
}

gs_json *gs_job_publish(gs_json_doc *doc, const char *folder, const gs_json *settings, gs_json *top,
                        bool last) {
    int held = lock(folder);
    gs_json *result = publish(doc, folder, settings, top, last);
    if (last && gs_folder_has(folder, "settings")) {
        gs_folder_remove(folder);
    }
    unlock(held);
    return result;
}

void gs_job_publish_progress(const char *folder) {
    gs_json_doc *doc = gs_json_doc_new();
    int held = lock(folder);
    const char *text = gs_folder_read(doc, folder, "settings");
    const gs_json *settings = gs_json_parse(doc, text, strlen(text), NULL);
    if (settings) {
        gs_json *top = read_report(doc, folder, "top");
        (void)publish(doc, folder, settings, top ? top : gs_job_command_report(doc, NULL), false);
    }
    unlock(held);
    gs_json_doc_free(doc);
}

bool gs_job_is_busy(const char *folder) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *names = gs_folder_names(doc, folder, ".record");
    bool busy = gs_json_count(gs_lingering(doc, folder, true)) > 0;
    for (size_t i = 0; i < gs_json_count(names) && !busy; i++) {
        const gs_json *record = read_report(doc, folder, name_at(names, i));
        busy = record && !is_complete(record) && counts(record) &&
               gs_process_lives((pid_t)gs_json_get_number(record, "process", 0));
    }
    gs_json_doc_free(doc);
    return busy;
}

char *gs_job_publish_json(const char *folder, const char *settings, const char *top, bool last,
                          gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *parsed = gs_json_parse(doc, settings, strlen(settings), error);
    gs_json *report = parsed ? gs_report_parse(doc, top, strlen(top), error) : NULL;
    char *text =
        report ? gs_json_dump(doc, gs_job_publish(doc, folder, parsed, report, last), error) : NULL;
    gs_json_doc_free(doc);
    return text;
}
