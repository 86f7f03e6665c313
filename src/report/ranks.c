#include "report/ranks.h"

#include "report/amend.h"
#include "report/query.h"

#include <stdlib.h>

enum { LARGEST_WORLD = 1 << 20, RANKS_NAMED = 8 };

static const char *const OUTCOME[] = {"verdict", "reason", "doubt"};
static const char *const JOB[] = {"job", "world_size", NULL};

/* A report that was not merged is its own only part. */
static gs_json *parts_of(gs_json_doc *doc, gs_json *report) {
    gs_json *parts = gs_list(report, "parts");
    if (!gs_json_count(parts)) {
        parts = gs_json_array(doc);
        gs_json_push(doc, parts, report);
    }
    return parts;
}

/* 0 for parts that are no ranks. */
static int64_t world_of(const gs_json *job) {
    int64_t world = 0;
    (void)gs_json_as_integer(gs_json_get(gs_json_at(job, 0), "world_size"), &world);
    return world > 0 && world <= LARGEST_WORLD ? world : 0;
}

static void mark_present(bool *present, int64_t world, const gs_json *entries) {
    for (size_t i = 0; present && i < gs_json_count(entries); i++) {
        double rank = gs_figure(gs_json_at(entries, i), "rank");
        if (rank >= 0 && rank < (double)world) {
            present[(size_t)rank] = true;
        }
    }
}

static gs_json *absent_from(gs_json_doc *doc, const gs_json *job, const gs_json *others) {
    int64_t world = world_of(job);
    bool *present = world ? gs_json_allocate(doc, (size_t)world, sizeof *present) : NULL;
    mark_present(present, world, job);
    mark_present(present, world, others);
    gs_json *absent = gs_json_array(doc);
    for (int64_t rank = 0; present && rank < world; rank++) {
        if (!present[rank]) {
            gs_json_push(doc, absent, gs_json_integer(doc, rank));
        }
    }
    return absent;
}

static size_t count_of_size(const gs_json *jobs, int64_t world) {
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(jobs); i++) {
        count += world_of(gs_json_at(jobs, i)) == world;
    }
    return count;
}

static void count_processes(gs_json_doc *doc, gs_json *report, double more) {
    gs_json *coverage = gs_json_get(report, "coverage");
    if (gs_has(coverage, "processes")) {
        gs_json_set_number(doc, coverage, "processes", gs_figure(coverage, "processes") + more);
    }
}

static void describe(gs_text *out, const gs_json *missing, int64_t world, size_t jobs) {
    size_t count = gs_json_count(missing);
    gs_text_add(out, count == 1 ? "The report of rank" : "The reports of ranks");
    for (size_t i = 0; i < count && i < RANKS_NAMED; i++) {
        gs_text_format(out, "%s %.0f", i ? "," : "", gs_figure_at(missing, i));
    }
    if (count > RANKS_NAMED) {
        gs_text_format(out, " and %zu more", count - RANKS_NAMED);
    }
    gs_text_format(out,
                   " of %lld %s missing. A rank has none here if it wrote another file, died "
                   "early, or gave no compiled gradient.",
                   (long long)world, count == 1 ? "is" : "are");
    if (jobs > 1) {
        gs_text_format(out, " These reports are of %zu jobs, whose ranks do not add up to one.",
                       jobs);
    }
}

static void enter(gs_json_doc *doc, gs_json *report, gs_json *missing, int64_t world, size_t jobs) {
    gs_json *present = gs_json_set(doc, report, "present", gs_json_object(doc));
    for (size_t i = 0; i < GS_COUNT(OUTCOME); i++) {
        gs_copy_member(doc, present, report, OUTCOME[i]);
    }
    gs_json_set(doc, report, "missing_ranks", missing);
    count_processes(doc, report, (double)gs_json_count(missing));
    gs_text reason = {0};
    describe(&reason, missing, world, jobs);
    if (gs_report_blocker(report)) {
        gs_text_format(&reason, " %s", gs_report_blocker(report));
    }
    gs_report_mark_inconclusive(doc, report, reason.failed ? "A rank is missing." : reason.data);
    gs_text_free(&reason);
}

void gs_ranks_demand(gs_json_doc *doc, gs_json *report) {
    gs_ranks_excuse(doc, report);
    const gs_json *jobs = gs_group(doc, parts_of(doc, report), JOB);
    const gs_json *others = gs_group(doc, gs_list(report, "other_jobs"), JOB);
    for (size_t i = 0; i < gs_json_count(jobs); i++) {
        const gs_json *job = gs_json_at(jobs, i);
        gs_json *missing = absent_from(doc, job, gs_json_get(others, gs_json_key_at(jobs, i)));
        if (gs_json_count(missing)) {
            enter(doc, report, missing, world_of(job), count_of_size(jobs, world_of(job)));
            return;
        }
    }
}

void gs_ranks_excuse(gs_json_doc *doc, gs_json *report) {
    const gs_json *present = gs_json_get(report, "present");
    if (!gs_has(present, "verdict")) {
        return;
    }
    for (size_t i = 0; i < GS_COUNT(OUTCOME); i++) {
        gs_copy_member(doc, report, present, OUTCOME[i]);
    }
    count_processes(doc, report, -(double)gs_json_count(gs_list(report, "missing_ranks")));
    gs_json_set(doc, report, "present", gs_json_null(doc));
    gs_json_set(doc, report, "missing_ranks", gs_json_null(doc));
}
