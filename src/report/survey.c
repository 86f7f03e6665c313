#include "report/survey.h"

#include "judge/verdict.h"
#include "report/amend.h"
#include "report/query.h"

static bool is_audit(const gs_json *report) {
    const gs_json *audit = gs_list(report, "audit");
    for (size_t i = 0; i < gs_json_count(audit); i++) {
        const gs_json *entry = gs_json_at(audit, i);
        if (!gs_words(entry, "id") || !gs_words(entry, "status")) {
            return false;
        }
    }
    return audit != NULL;
}

gs_json *gs_baseline_load(gs_json_doc *doc, const char *path, gradsan_error *error) {
    gs_json *report = gs_report_load(doc, path, error);
    if (report && !is_audit(report)) {
        gs_fail(error, GRADSAN_BAD_FORMAT,
                "%s is a report, but not an audit. Make one with `gradsan audit --json FILE`.",
                path);
        return NULL;
    }
    return report;
}

static bool was_present(const gs_json *baseline, const gs_json *entry) {
    const gs_json *audit = gs_list(baseline, "audit");
    for (size_t i = 0; i < gs_json_count(audit); i++) {
        const gs_json *old = gs_json_at(audit, i);
        if (gs_agree(old, entry, "id") && gs_is(old, "status", "present")) {
            return true;
        }
    }
    return false;
}

static void note_changes(gs_json_doc *doc, gs_json *report, const gs_json *baseline) {
    const gs_json *audit = gs_list(report, "audit");
    gs_text gone = {0}, unsure = {0};
    for (size_t i = 0; i < gs_json_count(audit); i++) {
        gs_json *entry = gs_json_at(audit, i);
        const char *id = gs_json_get_string(entry, "id", "");
        bool before = was_present(baseline, entry);
        if (before && gs_is(entry, "status", "absent")) {
            gs_text_format(&gone, "%s%s", gone.length ? ", " : "Gone since the baseline: ", id);
        } else if (!before && gs_is(entry, "status", "inconclusive")) {
            gs_json_set_bool(doc, entry, "may_be_new", true);
            gs_text_format(&unsure, "%s%s", unsure.length ? ", " : "Not ruled out as new: ", id);
        }
    }
    gs_report_take_note(doc, report, &gone);
    gs_report_take_note(doc, report, &unsure);
}

static void note_mismatch(gs_json_doc *doc, gs_json *report, const gs_json *baseline) {
    const gs_json *theirs = gs_json_get(baseline, "environment");
    gs_text note = {0};
    if (gs_words(theirs, "device") &&
        !gs_agree(theirs, gs_json_get(report, "environment"), "device")) {
        gs_text_format(&note, "The baseline was made on another device: %s.",
                       gs_words(theirs, "device"));
        gs_report_take_note(doc, report, &note);
    }
    if (!gs_json_get_bool(baseline, "complete", true)) {
        gs_report_add_note(doc, report,
                           "The baseline is partial, so a fault that it missed counts as new.");
    }
}

/* Counts the entries of each verdict. One that is not applicable has none. */
static void tally(const gs_json *report, size_t counts[GRADSAN_INCONCLUSIVE + 1]) {
    static const char *const judged_lists[] = {"sweep", "versions"};
    const gs_json *audit = gs_list(report, "audit");
    counts[GRADSAN_PASS] = gs_count_equal(audit, "status", "absent");
    counts[GRADSAN_FAULT] = gs_count_equal(audit, "status", "present");
    counts[GRADSAN_INCONCLUSIVE] = gs_count_equal(audit, "status", "inconclusive");
    for (size_t i = 0; i < GS_COUNT(judged_lists); i++) {
        const gs_json *list = gs_list(report, judged_lists[i]);
        for (size_t j = 0; j < gs_json_count(list); j++) {
            counts[gs_report_verdict(gs_json_at(list, j))]++;
        }
    }
}

static void set_verdict(gs_json_doc *doc, gs_json *report) {
    size_t counts[GRADSAN_INCONCLUSIVE + 1] = {0}, total = 0;
    tally(report, counts);
    gradsan_verdict worst = GRADSAN_PASS;
    for (gradsan_verdict verdict = GRADSAN_PASS; verdict <= GRADSAN_INCONCLUSIVE; verdict++) {
        total += counts[verdict];
        if (counts[verdict] && gs_outcome_severity(verdict) > gs_outcome_severity(worst)) {
            worst = verdict;
        }
    }
    gs_text reason = {0};
    if (!total) {
        worst = GRADSAN_INCONCLUSIVE;
        gs_text_add(&reason, "Nothing was run that applies to this PyTorch and device.");
    } else if (worst == GRADSAN_INCONCLUSIVE) {
        gs_text_format(&reason, "%zu of %zu could not be checked.", counts[worst], total);
    }
    gs_report_set_verdict(doc, report, worst, reason.length ? reason.data : NULL);
    gs_text_free(&reason);
}

gs_json *gs_survey_conclude(gs_json_doc *doc, const gs_json *results, const gs_json *baseline) {
    gs_json *report = gs_report_new(doc, NULL, NULL);
    for (size_t i = 0; gs_json_type_of(results) == GS_JSON_OBJECT && i < gs_json_count(results);
         i++) {
        gs_json_set(doc, report, gs_json_key_at(results, i),
                    gs_json_copy(doc, gs_json_at(results, i)));
    }
    const gs_json *audit = gs_list(report, "audit");
    for (size_t i = 0; i < gs_json_count(audit); i++) {
        gs_json *entry = gs_json_at(audit, i);
        bool present = gs_is(entry, "status", "present");
        gs_json_set_bool(doc, entry, "new", baseline && present && !was_present(baseline, entry));
    }
    if (baseline) {
        note_changes(doc, report, baseline);
        note_mismatch(doc, report, baseline);
    }
    set_verdict(doc, report);
    return report;
}
