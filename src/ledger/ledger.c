/* The ledger's checks, and the verdict on the whole. */
#include "ledger/ledger.h"

#include <stdlib.h>
#include <string.h>

#include "report/query.h"

#define ATTEMPTS_BETWEEN_COMPACTIONS 4096

gs_ledger *gs_ledger_new(const char *command, const char *subject, gradsan_error *error) {
    gs_ledger *ledger = calloc(1, sizeof *ledger);
    if (ledger) {
        ledger->doc = gs_json_doc_new();
        ledger->report = gs_report_new(ledger->doc, command, subject);
        ledger->places = gs_json_object(ledger->doc);
    }
    if (!ledger || gs_json_failed(ledger->doc)) {
        gs_ledger_free(ledger);
        gs_no_memory(error);
        return NULL;
    }
    return ledger;
}

void gs_ledger_free(gs_ledger *ledger) {
    if (ledger) {
        gs_json_doc_free(ledger->doc);
        free(ledger);
    }
}

/* A document never frees a value that was replaced, so the live ones move to a new one. */
static void compact(gs_ledger *ledger) {
    gs_ledger moved = {.doc = gs_json_doc_new(), .steps = ledger->steps};
    moved.report = gs_json_copy(moved.doc, ledger->report);
    moved.places = gs_json_copy(moved.doc, ledger->places);
    if (ledger->blocker) {
        gs_ledger_mark_inconclusive(&moved, ledger->blocker);
    }
    if (gs_json_failed(moved.doc) || gs_json_failed(ledger->doc)) {
        gs_json_doc_free(moved.doc);
        return;
    }
    gs_json_doc_free(ledger->doc);
    *ledger = moved;
}

void gs_ledger_note(gs_ledger *ledger, const char *note) {
    gs_report_add_note(ledger->doc, ledger->report, note);
}

void gs_ledger_mark_inconclusive(gs_ledger *ledger, const char *reason) {
    if (!ledger->blocker) {
        reason = *reason ? reason : "No reason is known.";
        ledger->blocker = gs_json_keep(ledger->doc, reason, strlen(reason));
    }
}

void gs_ledger_self_test(gs_ledger *ledger, const char *version, const char *outcome) {
    if (strcmp(outcome, "missed") == 0) {
        gs_ledger_mark_inconclusive(
            ledger,
            gs_json_format(
                ledger->doc,
                "On PyTorch %s, gradsan missed the fault that its self-test plants, so it would "
                "miss others. Upgrade gradsan, or check with a PyTorch that it was tested with.",
                version));
    } else if (strcmp(outcome, "caught") != 0) {
        gs_ledger_note(
            ledger,
            gs_json_format(
                ledger->doc,
                "gradsan was not tested with PyTorch %s, and its self-test could not run: %s",
                version, outcome));
    }
}

static gs_json *find_check(gs_ledger *ledger, const char *name, int32_t graph) {
    gs_json_doc *doc = ledger->doc;
    gs_json *checks = gs_report_list(ledger->doc, ledger->report, "checks");
    for (size_t i = 0; i < gs_json_count(checks); i++) {
        gs_json *check = gs_json_at(checks, i);
        if (gs_json_get_number(check, "graph", -1) == graph &&
            strcmp(gs_json_get_string(check, "name", ""), name) == 0) {
            return check;
        }
    }
    gs_json *check = gs_json_push(doc, checks, gs_json_object(doc));
    gs_json_set_string(doc, check, "name", name);
    gs_json_set(doc, check, "graph", graph < 0 ? gs_json_null(doc) : gs_json_integer(doc, graph));
    gs_json_set_bool(doc, check, "ran", false);
    gs_json_set_string(doc, check, "reason", NULL);
    gs_json_set_integer(doc, check, "runs", 0);
    gs_json_set_integer(doc, check, "skips", 0);
    return check;
}

void gs_ledger_check(gs_ledger *ledger, const char *name, int32_t graph, bool ran,
                     const char *reason) {
    if (++ledger->attempts % ATTEMPTS_BETWEEN_COMPACTIONS == 0) {
        compact(ledger);
    }
    gs_json_doc *doc = ledger->doc;
    gs_json *check = find_check(ledger, name, graph);
    const char *counter = ran ? "runs" : "skips";
    gs_json_set_integer(doc, check, counter, (int64_t)gs_json_get_number(check, counter, 0) + 1);
    bool first_run = ran && !gs_json_get_bool(check, "ran", false);
    if (first_run) {
        gs_json_set_bool(doc, check, "ran", true);
    }
    if (first_run || (reason && !gs_json_get_string(check, "reason", NULL))) {
        gs_json_set_string(doc, check, "reason", reason);
    }
}

void gs_ledger_step(gs_ledger *ledger) {
    if (!ledger->steps.has_failed) {
        gs_ledger_check(ledger, "step", -1, true, NULL);
        gs_ledger_finished(ledger, "step", -1, NULL, NULL);
    }
    ledger->steps.has_failed = false;
}

static const gs_json *check_that_ran(const gs_json *report, const char *name) {
    const gs_json *checks = gs_list(report, "checks");
    for (size_t i = 0; i < gs_json_count(checks); i++) {
        const gs_json *check = gs_json_at(checks, i);
        if (gs_is(check, "name", name) && gs_json_get_bool(check, "ran", false)) {
            return check;
        }
    }
    return NULL;
}

/* Writes why the checks that ran are too few for a verdict. */
static void tell_lack_of_checks(const gs_json *report, gs_text *why) {
    const gs_json *checks = gs_list(report, "checks");
    bool watched = gs_is(report, "command", "run"), has_compiled = false;
    for (size_t i = 0; i < gs_json_count(checks); i++) {
        const gs_json *entry = gs_json_at(checks, i);
        const gs_check *check = gs_check_named(gs_json_get_string(entry, "name", ""));
        if (gs_json_get_bool(entry, "ran", false) &&
            check->vouches >= (watched ? GS_VOUCHES_ALWAYS : GS_VOUCHES_FOR_CASES)) {
            return;
        }
        has_compiled = has_compiled || check->blames == GS_BLAMES_COMPILER;
    }
    gs_text_add(why, !watched       ? "No check of the gradients ran."
                     : has_compiled ? "No backward pass of a compiled graph was checked."
                                    : "No backward pass was checked.");
    if (check_that_ran(report, "step") &&
        !gs_count_equal(gs_list(report, "findings"), "check", "step")) {
        gs_tell_silent_rules(gs_json_get(report, "coverage"), why);
    }
}

/* Writes why no check can vouch for the result, if that is so. */
static void find_blocker(const gs_ledger *ledger, const gs_json *report, gs_text *blocker) {
    if (ledger->blocker) {
        gs_text_add(blocker, ledger->blocker);
        return;
    }
    const gs_json *tensors = gs_json_get(ledger->report, "tensors");
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        const gs_json *tensor = gs_json_at(tensors, i);
        if (gs_report_verdict(tensor) == GRADSAN_INCONCLUSIVE) {
            gs_text_format(blocker, "%s could not be checked: %s.",
                           gs_json_get_string(tensor, "name", ""),
                           gs_json_get_string(tensor, "note", "it has no reference"));
            return;
        }
    }
    /* A check that did not finish may be why none fell on a gradient. */
    gs_tell_shortfall(ledger, GS_COVERAGE_OVERFLOW, blocker);
    if (!blocker->length) {
        gs_tell_unfinished(gs_json_get(report, "coverage"), blocker);
    }
    if (!blocker->length) {
        gs_tell_shortfall(ledger, GS_COVERAGE_UNCHECKED, blocker);
    }
    if (!blocker->length) {
        gs_tell_opaque(ledger, blocker);
    }
    /* A warning of the script's own code needs no compiled graph to stand. */
    const gs_json *findings = gs_list(ledger->report, "findings");
    bool only_warns = gs_count_own(findings) && !gs_count_equal(findings, "verdict", "fault");
    if (!blocker->length && !only_warns) {
        tell_lack_of_checks(report, blocker);
    }
}

/* A fault in the user's own code explains what other checks see of it. */
static bool is_more_pressing(const gs_json *a, const gs_json *b) {
    return gs_severity_of(a) == gs_severity_of(b) ? gs_is_own(a) && !gs_is_own(b)
                                                  : gs_is_more_severe(a, b);
}

char *gs_ledger_report(const gs_ledger *ledger, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *report = gs_json_copy(doc, ledger->report);
    gs_json *findings = gs_json_get(report, "findings");
    gs_json_sort(doc, findings, is_more_pressing);
    gs_rank_hazards(doc, gs_json_get(report, "hazards"));
    gs_json *coverage = gs_json_set(doc, report, "coverage", gs_ledger_coverage(doc, ledger));
    gs_cover_unfinished(doc, coverage, ledger);
    gs_cover_kernels(doc, coverage, ledger);
    gs_cover_steps(doc, coverage, ledger, gs_figure(check_that_ran(report, "step"), "runs"));

    gradsan_verdict verdict =
        gs_json_count(findings) ? gs_report_verdict(gs_json_at(findings, 0)) : GRADSAN_PASS;
    gs_report_set_verdict(doc, report, verdict, NULL);
    gs_text blocker = {0};
    find_blocker(ledger, report, &blocker);
    if (blocker.length) {
        gs_report_mark_inconclusive(doc, report, blocker.data);
    }

    char *json = NULL;
    if (blocker.failed || gs_json_failed(ledger->doc)) {
        gs_no_memory(error);
    } else {
        json = gs_json_dump(doc, report, error);
    }
    gs_text_free(&blocker);
    gs_json_doc_free(doc);
    return json;
}
