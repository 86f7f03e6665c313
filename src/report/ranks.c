#include "report/ranks.h"

#include "report/amend.h"
#include "report/query.h"

#include <stdlib.h>

enum { LARGEST_WORLD = 1 << 20, RANKS_NAMED = 8 };

static const char *const OUTCOME[] = {"verdict", "reason", "doubt"};

/* A report that was not merged is its own only part. */
static const gs_json *part_at(const gs_json *report, size_t index) {
    const gs_json *parts = gs_list(report, "parts");
    if (gs_json_count(parts)) {
        return gs_json_at(parts, index);
    }
    return index == 0 ? report : NULL;
}

/* The smallest world that is larger than `above`, or 0. A script may start several jobs. */
static int64_t next_world(const gs_json *report, int64_t above) {
    int64_t next = 0;
    for (size_t i = 0; part_at(report, i); i++) {
        int64_t world = 0;
        (void)gs_json_as_integer(gs_json_get(part_at(report, i), "world_size"), &world);
        next = world > above && world <= LARGEST_WORLD && (!next || world < next) ? world : next;
    }
    return next;
}

static gs_json *absent_from(gs_json_doc *doc, const gs_json *report, int64_t world) {
    bool *present = gs_json_allocate(doc, (size_t)world, sizeof *present);
    for (size_t i = 0; present && part_at(report, i); i++) {
        double rank = gs_figure(part_at(report, i), "rank");
        if (gs_figure(part_at(report, i), "world_size") == (double)world && rank >= 0 &&
            rank < (double)world) {
            present[(size_t)rank] = true;
        }
    }
    gs_json *absent = gs_json_array(doc);
    for (int64_t rank = 0; present && rank < world; rank++) {
        if (!present[rank]) {
            gs_json_push(doc, absent, gs_json_integer(doc, rank));
        }
    }
    return absent;
}

static void count_processes(gs_json_doc *doc, gs_json *report, double more) {
    gs_json *coverage = gs_json_get(report, "coverage");
    if (gs_has(coverage, "processes")) {
        gs_json_set_number(doc, coverage, "processes", gs_figure(coverage, "processes") + more);
    }
}

static void describe(gs_text *out, const gs_json *missing, int64_t world) {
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
}

static void enter(gs_json_doc *doc, gs_json *report, gs_json *missing, int64_t world) {
    gs_json *present = gs_json_set(doc, report, "present", gs_json_object(doc));
    for (size_t i = 0; i < GS_COUNT(OUTCOME); i++) {
        gs_copy_member(doc, present, report, OUTCOME[i]);
    }
    gs_json_set(doc, report, "missing_ranks", missing);
    count_processes(doc, report, (double)gs_json_count(missing));
    gs_text reason = {0};
    describe(&reason, missing, world);
    if (gs_report_doubt(report)) {
        gs_text_format(&reason, " %s", gs_report_doubt(report));
    }
    gs_report_cast_doubt(doc, report, reason.failed ? "A rank is missing." : reason.data);
    gs_text_free(&reason);
}

void gs_ranks_demand(gs_json_doc *doc, gs_json *report) {
    gs_ranks_excuse(doc, report);
    for (int64_t world = next_world(report, 0); world; world = next_world(report, world)) {
        gs_json *missing = absent_from(doc, report, world);
        if (gs_json_count(missing)) {
            enter(doc, report, missing, world);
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
