#include "experiment/script/join.h"

#include "report/amend.h"
#include "report/query.h"

#include <string.h>

static void join_tensor(gs_json_doc *doc, gs_json *tensors, gs_json *tensor) {
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        gs_json *known = gs_json_at(tensors, i);
        if (gs_agree(known, tensor, "name") && gs_agree(known, tensor, "kind") &&
            gs_agree(known, tensor, "rank")) {
            gs_take_members(doc, known, gs_is_more_severe(tensor, known) ? tensor : NULL);
            return;
        }
    }
    gs_json_push(doc, tensors, tensor);
}

/* An unfused launch runs none of Inductor's code, and the watched one none from a cache. */
static bool may_explain(const gs_json *known, const gs_json *finding) {
    const char *stage = gs_json_get_string(known, "stage", "");
    return !gs_is_own(known) && strncmp(stage, "inductor", strlen("inductor")) != 0 &&
           !gs_has(finding, "mechanism") && gs_agree(known, finding, "rank");
}

static void join_finding(gs_json_doc *doc, gs_json *findings, gs_json *finding) {
    static const char *const evidence[] = {"verdict", "check", "tensor",
                                           "tensors", "step",  "optimizer_step"};
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        gs_json *known = gs_json_at(findings, i);
        if (may_explain(known, finding)) {
            bool is_worse = gs_is_more_severe(finding, known);
            for (size_t key = 0; is_worse && key < GS_COUNT(evidence); key++) {
                gs_copy_member(doc, known, finding, evidence[key]);
            }
            return;
        }
    }
    gs_json_push(doc, findings, finding);
}

static gs_json *eager_check(gs_json_doc *doc, gs_json *report) {
    gs_json *checks = gs_report_list(doc, report, "checks");
    for (size_t i = 0; i < gs_json_count(checks); i++) {
        if (gs_is(gs_json_at(checks, i), "name", "eager")) {
            return gs_json_at(checks, i);
        }
    }
    gs_json *check = gs_json_push(doc, checks, gs_json_object(doc));
    gs_json_set_string(doc, check, "name", "eager");
    gs_json_set(doc, check, "graph", gs_json_null(doc));
    gs_json_set_string(doc, check, "reason", NULL);
    return check;
}

/* The check has run if it has found something, or if none of its comparisons is in doubt. */
static void join_check(gs_json_doc *doc, gs_json *report, const gs_script_result *result) {
    gs_json *check = eager_check(doc, report);
    bool is_blocked = result->blocker != NULL;
    bool skipped = is_blocked || gs_json_get_number(check, "skips", 0) > 0;
    bool ran = !skipped || gs_json_count(result->findings) ||
               gs_count_equal(gs_list(report, "findings"), "check", "eager");
    gs_json_set_bool(doc, check, "ran", ran);
    gs_json_set_integer(doc, check, "runs", ran);
    gs_json_set_integer(doc, check, "skips", skipped);
    if (is_blocked || (!skipped && result->left_out)) {
        gs_json_set_string(doc, check, "reason",
                           is_blocked ? "the runs could not be compared"
                                      : "the notes say what it could not compare");
    }
    gs_report_add_note(doc, report, result->left_out);
}

/* An earlier reason keeps its place. */
static void join_blocker(gs_json_doc *doc, gs_json *report, const char *blocker) {
    const char *known = gs_report_blocker(report);
    if (blocker && !known) {
        gs_report_mark_inconclusive(doc, report, blocker);
    } else if (blocker && strcmp(blocker, known) != 0) {
        gs_report_add_note(doc, report, blocker);
    }
}

void gs_join_result(gs_json_doc *doc, gs_json *report, const gs_script_result *result) {
    const gs_json *tensors = gs_json_copy(doc, result->tensors);
    const gs_json *news = gs_json_copy(doc, result->findings);
    gs_json *findings = gs_report_list(doc, report, "findings");
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        join_tensor(doc, gs_report_list(doc, report, "tensors"), gs_json_at(tensors, i));
    }
    for (size_t i = 0; i < gs_json_count(news); i++) {
        join_finding(doc, findings, gs_json_at(news, i));
    }
    join_check(doc, report, result);
    if (gs_json_count(news)) {
        const char *blocker = gs_report_blocker(report);
        gs_json_sort(doc, findings, gs_is_more_severe);
        gs_report_set_verdict(doc, report, gs_report_verdict(gs_json_at(findings, 0)), NULL);
        if (blocker) {
            gs_report_mark_inconclusive(doc, report, blocker);
        }
    }
    join_blocker(doc, report, result->blocker);
}
