/* Several reports as one: lists are joined, and each report's other keys are kept in `parts`. */
#include "report/accept.h"
#include "report/amend.h"
#include "report/coverage.h"
#include "report/query.h"
#include "report/ranks.h"

#include <math.h>
#include <string.h>

typedef struct merger {
    gs_json_doc *doc;
    gs_json *merged;
    gs_json *notes; /* as keys, those that it has */
    gs_json *const *reports;
    size_t count;
    bool one_subject;
} merger;

static bool all_agree(const merger *merge, const char *key) {
    for (size_t i = 1; i < merge->count; i++) {
        if (!gs_agree(merge->reports[0], merge->reports[i], key)) {
            return false;
        }
    }
    return true;
}

static void inherit(gs_json_doc *doc, gs_json *entry, const gs_json *report, const char *key) {
    if (gs_json_type_of(entry) == GS_JSON_OBJECT && !gs_has(entry, key) && gs_has(report, key)) {
        gs_copy_member(doc, entry, report, key);
    }
}

static void join_list(const merger *merge, const gs_json *report, const char *key) {
    const gs_json *from = gs_list(report, key);
    gs_json *to = gs_report_list(merge->doc, merge->merged, key);
    for (size_t i = 0; i < gs_json_count(from); i++) {
        const char *note = gs_json_as_string(gs_json_at(from, i), NULL);
        if (note && strcmp(key, "notes") == 0) {
            if (gs_json_get(merge->notes, note)) {
                continue;
            }
            gs_json_set_bool(merge->doc, merge->notes, note, true);
        }
        gs_json *entry =
            gs_json_push(merge->doc, to, gs_json_copy(merge->doc, gs_json_at(from, i)));
        inherit(merge->doc, entry, report, "rank");
        if (!merge->one_subject) {
            inherit(merge->doc, entry, report, "subject");
        }
    }
}

/* Keys for which one report's value would be wrong of the whole. */
static bool is_its_own(const char *key) {
    static const char *const keys[] = {"rank", "process", "coverage", "job"};
    for (size_t i = 0; i < GS_COUNT(keys); i++) {
        if (strcmp(key, keys[i]) == 0) {
            return true;
        }
    }
    return false;
}

static void absorb(const merger *merge, const gs_json *report) {
    gs_json *part = gs_json_object(merge->doc);
    for (size_t i = 0; i < gs_json_count(report); i++) {
        const char *key = gs_json_key_at(report, i);
        if (gs_list(report, key)) {
            join_list(merge, report, key);
            continue;
        }
        gs_copy_member(merge->doc, part, report, key);
        if (!gs_json_get(merge->merged, key) && !is_its_own(key)) {
            gs_copy_member(merge->doc, merge->merged, report, key);
        }
    }
    if (!gs_list(report, "parts")) {
        gs_json_push(merge->doc, gs_report_list(merge->doc, merge->merged, "parts"), part);
    }
}

static void add_training(gs_json_doc *doc, gs_json *total, const gs_json *training) {
    static const char *const counts[] = {"calls", "checked", "failed"};
    for (size_t i = 0; i < GS_COUNT(counts); i++) {
        if (gs_has(training, counts[i])) {
            gs_json_set_number(doc, total, counts[i],
                               gs_json_get_number(total, counts[i], 0) +
                                   gs_json_get_number(training, counts[i], 0));
        }
    }
    gs_json_set_number(doc, total, "overhead",
                       fmax(gs_figure(total, "overhead"), gs_figure(training, "overhead")));
    inherit(doc, total, training, "dump");
}

/* A failure comes first, and then a script that has not ended. */
static int exit_severity(const gs_json *report) {
    if (!gs_has(report, "script_exit")) {
        return gs_json_get(report, "script_exit") != NULL;
    }
    return gs_figure(report, "script_exit") != 0 ? 2 : 0;
}

/* The keys for which the first report's value would hide another's bad news. */
static void settle_outcome(const merger *merge) {
    const gs_json *worst = merge->reports[0];
    const char *blocker = NULL;
    gs_json *training = gs_json_object(merge->doc);
    for (size_t i = 0; i < merge->count; i++) {
        const gs_json *report = merge->reports[i];
        worst = gs_worse_outcome(worst, report);
        blocker = blocker ? blocker : gs_report_blocker(report);
        if (!gs_json_get_bool(report, "complete", true)) {
            gs_json_set_bool(merge->doc, merge->merged, "complete", false);
        }
        if (exit_severity(report) > exit_severity(merge->merged)) {
            gs_copy_member(merge->doc, merge->merged, report, "script_exit");
        }
        if (gs_is(gs_json_get(report, "convergence"), "verdict", "worse")) {
            gs_copy_member(merge->doc, merge->merged, report, "convergence");
        }
        if (gs_has(report, "training")) {
            add_training(merge->doc, training, gs_json_get(report, "training"));
            gs_json_set(merge->doc, merge->merged, "training", training);
        }
    }
    gs_copy_member(merge->doc, merge->merged, worst, "verdict");
    gs_copy_member(merge->doc, merge->merged, worst, "reason");
    gs_copy_member(merge->doc, merge->merged, worst, "environment");
    if (blocker && gs_report_verdict(worst) == GRADSAN_FAULT) {
        gs_report_mark_inconclusive(merge->doc, merge->merged, blocker);
    }
}

/* These commands' headline and status speak of one case, and would be wrong of several. */
static bool speaks_of_one_case(const gs_json *report) {
    return gs_is(report, "command", "fix") || gs_is(report, "command", "converge") ||
           gs_is(report, "command", "repro");
}

static bool more_notable(const gs_json *a, const gs_json *b) {
    return gs_json_get_bool(a, "notable", false) && !gs_json_get_bool(b, "notable", false);
}

gs_json *gs_report_merge(gs_json_doc *doc, gs_json *const *reports, size_t count) {
    merger merge = {.doc = doc, .reports = reports, .count = count, .notes = gs_json_object(doc)};
    merge.merged = count == 1 ? gs_json_copy(doc, reports[0]) : gs_report_new(doc, "report", NULL);
    if (count > 1) {
        for (size_t i = 0; i < count; i++) {
            gs_ranks_excuse(doc, reports[i]);
        }
        merge.one_subject = all_agree(&merge, "subject");
        for (size_t i = 0; i < count; i++) {
            absorb(&merge, reports[i]);
        }
        if (all_agree(&merge, "command") && !speaks_of_one_case(reports[0])) {
            gs_copy_member(doc, merge.merged, reports[0], "command");
        }
        if (merge.one_subject) {
            gs_copy_member(doc, merge.merged, reports[0], "subject");
        }
        if (gs_has(reports[0], "job") && all_agree(&merge, "job")) {
            gs_copy_member(doc, merge.merged, reports[0], "job");
        }
        settle_outcome(&merge);
        gs_json *coverage = gs_coverage_merge(doc, reports, count);
        if (coverage) {
            gs_json_set(doc, merge.merged, "coverage", coverage);
        }
        gs_json_sort(doc, gs_list(merge.merged, "findings"), gs_is_more_severe);
        gs_json_sort(doc, gs_list(merge.merged, "hazards"), more_notable);
        gs_accept_settle_gone(doc, merge.merged);
    }
    return gs_json_failed(doc) ? NULL : merge.merged;
}

gs_json *gs_report_merge_list(gs_json_doc *doc, const gs_json *list) {
    size_t count = gs_json_count(list);
    gs_json **reports = count ? gs_json_allocate(doc, count, sizeof(gs_json *)) : NULL;
    for (size_t i = 0; reports && i < count; i++) {
        reports[i] = gs_json_at(list, i);
    }
    return reports ? gs_report_merge(doc, reports, count) : NULL;
}

char *gs_report_merge_json(const char *list, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *reports = gs_json_parse(doc, list, strlen(list), error);
    char *text = reports ? gs_json_dump(doc, gs_report_merge_list(doc, reports), error) : NULL;
    gs_json_doc_free(doc);
    return text;
}
