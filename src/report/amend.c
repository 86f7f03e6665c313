#include "report/amend.h"

#include "report/query.h"

#include <string.h>

void gs_copy_member(gs_json_doc *doc, gs_json *to, const gs_json *from, const char *key) {
    gs_json_set(doc, to, key, gs_json_copy(doc, gs_json_get(from, key)));
}

void gs_take_members(gs_json_doc *doc, gs_json *to, const gs_json *from) {
    for (size_t i = 0; i < gs_json_count(from); i++) {
        gs_copy_member(doc, to, from, gs_json_key_at(from, i));
    }
}

void gs_set_counts(gs_json_doc *doc, gs_json *entry, const gradsan_stats *stats) {
    gs_json_set_integer(doc, entry, "nan", stats->nan);
    gs_json_set_integer(doc, entry, "inf", stats->inf);
    gs_json_set_integer(doc, entry, "reference_nan", stats->reference_nan);
    gs_json_set_integer(doc, entry, "reference_inf", stats->reference_inf);
    gs_json_set_number(doc, entry, "max_error", stats->max_error);
    if (stats->max_error > 0 || gs_json_get(entry, "max_index")) {
        gs_json_set(doc, entry, "max_index",
                    stats->max_error > 0 ? gs_json_integer(doc, stats->max_index)
                                         : gs_json_null(doc));
    }
}

gs_json *gs_report_list(gs_json_doc *doc, gs_json *report, const char *key) {
    gs_json *list = gs_list(report, key);
    return list ? list : gs_json_set(doc, report, key, gs_json_array(doc));
}

void gs_add_once(gs_json_doc *doc, gs_json *list, const char *string) {
    for (size_t i = 0; i < gs_json_count(list); i++) {
        if (strcmp(gs_json_as_string(gs_json_at(list, i), ""), string) == 0) {
            return;
        }
    }
    gs_json_push(doc, list, gs_json_string(doc, string));
}

void gs_report_add_note(gs_json_doc *doc, gs_json *report, const char *sentence) {
    if (sentence && *sentence) {
        gs_add_once(doc, gs_report_list(doc, report, "notes"), sentence);
    }
}

void gs_report_take_note(gs_json_doc *doc, gs_json *report, gs_text *sentence) {
    gs_report_add_note(doc, report, sentence->failed ? NULL : sentence->data);
    gs_text_free(sentence);
}

void gs_report_mark_inconclusive(gs_json_doc *doc, gs_json *report, const char *reason) {
    if (gs_report_verdict(report) == GRADSAN_FAULT) {
        gs_json_set_string(doc, report, "doubt", reason);
    } else {
        gs_report_set_verdict(doc, report, GRADSAN_INCONCLUSIVE, reason);
    }
}

void gs_report_cut_short(gs_json_doc *doc, gs_json *report, const char *reason) {
    gs_json_set_bool(doc, report, "complete", false);
    gs_report_mark_inconclusive(doc, report, reason);
}

/* Whether, for some seed, the first arm has the same loss at every checkpoint. */
static bool never_moved(const gs_json *convergence) {
    const gs_json *curves = gs_list(gs_json_at(gs_list(convergence, "arms"), 0), "losses");
    for (size_t seed = 0; seed < gs_json_count(curves); seed++) {
        const gs_json *curve = gs_json_at(curves, seed);
        size_t level = 0;
        while (gs_figure_at(curve, level) == gs_figure_at(curve, 0)) {
            level++;
        }
        if (level == gs_json_count(gs_list(convergence, "steps"))) {
            return true;
        }
    }
    return false;
}

void gs_report_conclude_training(gs_json_doc *doc, gs_json *report) {
    if (never_moved(gs_json_get(report, "convergence"))) {
        gs_report_add_note(
            doc, report,
            "Eager mode's loss never moved. Look at the optimizer and its learning rate.");
    }
    if (gs_is(gs_json_get(report, "convergence"), "verdict", "worse")) {
        gs_report_set_verdict(doc, report, GRADSAN_FAULT, NULL);
    }
}

static bool ran(const gs_json *report, const char *name) {
    const gs_json *checks = gs_list(report, "checks");
    for (size_t i = 0; i < gs_json_count(checks); i++) {
        const gs_json *check = gs_json_at(checks, i);
        if (gs_is(check, "name", name) && gs_json_get_bool(check, "ran", false)) {
            return true;
        }
    }
    return false;
}

/* A check that saw the fault, or would see any, and that the cure keeps from running; or NULL. */
static const char *lost_check(const gs_json *cured, const gs_json *uncured) {
    const gs_json *findings = gs_list(uncured, "findings");
    for (size_t i = 0; i <= gs_json_count(findings); i++) {
        const char *name = gs_json_get_string(gs_json_at(findings, i), "check", "eager");
        if (ran(uncured, name) && !ran(cured, name)) {
            return name;
        }
    }
    return NULL;
}

void gs_report_blame_compiler(gs_json_doc *doc, gs_json *report) {
    const gs_json *findings = gs_list(report, "findings"), *tensors = gs_list(report, "tensors");
    if (!gs_count_incurable(findings)) {
        return;
    }
    gs_json *left = gs_json_set(doc, report, "findings", gs_json_array(doc));
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        if (!gs_is_incurable(gs_json_at(findings, i))) {
            gs_json_push(doc, left, gs_json_at(findings, i));
        }
    }
    gs_json *kept = gs_json_set(doc, report, "tensors", gs_json_array(doc));
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        if (!gs_is_own(gs_json_at(tensors, i))) {
            gs_json_push(doc, kept, gs_json_at(tensors, i));
        }
    }
    const char *blocker = gs_report_blocker(report);
    gs_report_set_verdict(
        doc, report, gs_json_count(left) ? gs_report_verdict(gs_json_at(left, 0)) : GRADSAN_PASS,
        NULL);
    if (blocker) {
        gs_report_mark_inconclusive(doc, report, blocker);
    }
}

void gs_report_conclude_cure(gs_json_doc *doc, gs_json *report, const gs_json *uncured) {
    gs_report_blame_compiler(doc, report);
    const gs_json *checks = gs_list(report, "checks");
    gradsan_verdict verdict = gs_report_verdict(report);
    bool has_graphs = false;
    for (size_t i = 0; i < gs_json_count(checks); i++) {
        has_graphs |= gs_has(gs_json_at(checks, i), "graph");
    }
    if (verdict == GRADSAN_WARN) {
        gs_json_set_string(doc, report, "reason", "a small inconsistency is left");
    } else if (verdict == GRADSAN_PASS && !has_graphs) {
        gs_report_set_verdict(doc, report, GRADSAN_INCONCLUSIVE, "it leaves nothing compiled");
    } else if (verdict == GRADSAN_PASS && lost_check(report, uncured)) {
        gs_text why = {0};
        gs_text_format(&why, "it keeps the %s check from running", lost_check(report, uncured));
        gs_report_set_verdict(doc, report, GRADSAN_INCONCLUSIVE, why.data);
        gs_text_free(&why);
    }
}

char *gs_report_amended(gs_amendment *amend, const char *json, const char *argument,
                        gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *report = gs_report_parse(doc, json, strlen(json), error);
    char *text = NULL;
    if (report) {
        amend(doc, report, argument);
        text = gs_json_dump(doc, report, error);
    }
    gs_json_doc_free(doc);
    return text;
}

char *gs_report_cut_short_json(const char *json, const char *reason, gradsan_error *error) {
    return gs_report_amended(gs_report_cut_short, json, reason, error);
}
