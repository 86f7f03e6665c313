#include "render/suite.h"

#include <stdlib.h>
#include <string.h>

#include "judge/wording.h"
#include "ledger/ledger.h"
#include "render/escape.h"
#include "report/accept.h"
#include "report/failure.h"
#include "report/query.h"

#define EXEMPT "exempt"
#define UNCHECKED "nothing checked"
#define WHY_NOTHING                                                                                \
    "no test ran the backward pass of a compiled graph in a way that gradsan could check. "        \
    "Backends that bypass AOTAutograd, and other processes, are not watched. Hand-written "        \
    "backward passes take --gradsan-kernels."
#define NOTHING "NOTHING WAS CHECKED: " WHY_NOTHING
#define NO_GRADIENT "NO GRADIENT WAS CHECKED: " WHY_NOTHING

enum { MOST_LISTED = 10 };

typedef struct summary {
    gs_json_doc *doc;
    gs_json *run, *reports, *whole, *lines;
    bool fails;
} summary;

const char *gs_suite_state(const char *report_json) {
    if (!report_json) {
        return EXEMPT;
    }
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *report = gs_json_argument(doc, report_json);
    const gs_json *findings = gs_list(report, "findings");
    const char *state = gradsan_verdict_name(gs_report_verdict(report));
    if (gs_json_count(findings) && gs_count_true(findings, "accepted") == gs_json_count(findings)) {
        state = "accepted";
    } else if (report && !gs_report_has_results(report)) {
        state = UNCHECKED;
    }
    gs_json_doc_free(doc);
    return state;
}

bool gs_suite_counts(const char *state) {
    return strcmp(state, EXEMPT) != 0 && strcmp(state, UNCHECKED) != 0;
}

static const char *text_of(const gs_json *entry, const char *key) {
    return gs_json_get_string(entry, key, "");
}

static bool by_subject(const gs_json *a, const gs_json *b) {
    return strcmp(text_of(a, "subject"), text_of(b, "subject")) < 0;
}

static bool by_text(const gs_json *a, const gs_json *b) {
    return strcmp(gs_json_as_string(a, ""), gs_json_as_string(b, "")) < 0;
}

static gs_json *report_of_nothing(gs_json_doc *doc) {
    gs_ledger *ledger = gs_ledger_new("run", "pytest", NULL);
    char *json = ledger ? gs_ledger_report(ledger, NULL) : NULL;
    gs_json *report = gs_json_argument(doc, json);
    gs_json_set_string(doc, report, "reason", NOTHING);
    free(json);
    gs_ledger_free(ledger);
    return report;
}

/* A run with a failure cannot pass, whatever the gradients that it got to. */
static gs_json *report_of_run(const summary *run) {
    gs_json_doc *doc = run->doc;
    gs_json *whole = gs_json_count(run->reports) ? gs_report_merge_list(doc, run->reports)
                                                 : report_of_nothing(doc);
    double failed = gs_json_get_number(run->run, "failed", 0);
    if (whole && gs_json_get_bool(run->run, "was_stopped", false)) {
        gs_report_note_failure(doc, whole, "pytest was stopped before all its tests had run.");
    } else if (whole && failed > 0) {
        gs_report_note_failure(
            doc, whole, gs_json_format(doc, "%.0f test%s failed.", failed, failed > 1 ? "s" : ""));
    }
    if (whole) {
        gs_accept(doc, whole, gs_list(run->run, "baseline"));
    }
    return whole;
}

static void add_line(summary *run, const char *text, const char *colour) {
    gs_json *line = gs_json_push(run->doc, run->lines, gs_json_array(run->doc));
    gs_text safe = {0};
    gs_add_for_log(&safe, text);
    gs_json_push(run->doc, line, gs_json_string(run->doc, safe.data ? safe.data : ""));
    gs_text_free(&safe);
    gs_json_push(run->doc, line, gs_json_string(run->doc, colour));
}

static void complain(summary *run, const char *text, bool fails) {
    add_line(run, gs_json_format(run->doc, "%s%s", text, fails ? " That fails this run." : ""),
             "red");
    run->fails = run->fails || fails;
}

static const char *headline_of(const summary *run) {
    gs_json_doc *doc = run->doc;
    const gs_json *states = gs_json_get(run->run, "states");
    gs_json *names = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(states); i++) {
        gs_json_push(doc, names, gs_json_string(doc, gs_json_key_at(states, i)));
    }
    gs_json_sort(doc, names, by_text);
    double total = 0, checked = 0;
    const char *counts = "";
    for (size_t i = 0; i < gs_json_count(names); i++) {
        const char *state = gs_json_as_string(gs_json_at(names, i), "");
        double count = gs_json_get_number(states, state, 0);
        total += count;
        checked += gs_suite_counts(state) ? count : 0;
        counts = gs_json_format(doc, "%s%s%.0f %s", counts, i ? ", " : " (", count, state);
    }
    const gs_json *coverage = gs_json_get(run->whole, "coverage");
    return gs_json_format(doc,
                          "gradsan checked %.0f of %.0f test%s%s%s, and %.0f of %.0f gradients.",
                          checked, total, total == 1 ? "" : "s", counts, *counts ? ")" : "",
                          gs_figure(coverage, "judged"), gs_figure(coverage, "gradients"));
}

static const char *title_of(gs_json_doc *doc, const gs_json *finding) {
    const char *file = gs_words(finding, "file");
    return gs_json_format(
        doc, "%s%s%s", text_of(finding, gs_words(finding, "mechanism") ? "mechanism" : "tensor"),
        file ? gs_json_format(doc, " at %s:%.0f", file, gs_figure(finding, "line")) : "",
        gs_json_get_bool(finding, "accepted", false) ? " (accepted)" : "");
}

static void tell_findings(summary *run) {
    gs_json_doc *doc = run->doc;
    const gs_json *findings = gs_list(run->whole, "findings"), *gone = gs_list(run->whole, "gone");
    gs_json *by_title = gs_json_object(doc);
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        gs_json *finding = gs_json_at(findings, i);
        const char *title =
            gs_json_format(doc, "%s: %s", text_of(finding, "verdict"), title_of(doc, finding));
        gs_json_push(doc, gs_report_list(doc, by_title, title), finding);
    }
    for (size_t i = 0; i < gs_json_count(by_title); i++) {
        const gs_json *first = gs_json_at(gs_json_at(by_title, i), 0);
        size_t more = gs_json_count(gs_json_at(by_title, i)) - 1;
        add_line(run,
                 gs_json_format(doc, "%s, in %s%s", gs_json_key_at(by_title, i),
                                text_of(gs_words(first, "subject") ? first : run->whole, "subject"),
                                more ? gs_json_format(doc, " and %zu more", more) : ""),
                 "yellow");
    }
    for (size_t i = 0; i < gs_json_count(gone); i++) {
        const char *title = title_of(doc, gs_json_at(gone, i));
        add_line(run, gs_json_format(doc, "in the baseline, but no longer found: %s", title),
                 "yellow");
    }
}

/* Returns whether some test is inconclusive, and has a check that did not finish. */
static bool tell_blockers(summary *run) {
    size_t count = 0;
    bool has_unfinished = false;
    for (size_t i = 0; i < gs_json_count(run->reports); i++) {
        const gs_json *report = gs_json_at(run->reports, i);
        if (gs_report_verdict(report) != GRADSAN_INCONCLUSIVE) {
            continue;
        }
        has_unfinished =
            has_unfinished || gs_json_count(gs_list(gs_json_get(report, "coverage"), "unfinished"));
        if (count++ < MOST_LISTED) {
            add_line(run,
                     gs_json_format(run->doc, "inconclusive: %s: %s", text_of(report, "subject"),
                                    text_of(report, "reason")),
                     "yellow");
        }
    }
    if (count > MOST_LISTED) {
        add_line(run, gs_json_format(run->doc, "inconclusive: %zu more", count - MOST_LISTED),
                 "yellow");
    }
    return has_unfinished;
}

static bool has_new_fault(const gs_json *findings) {
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        const gs_json *finding = gs_json_at(findings, i);
        if (gs_is(finding, "verdict", "fault") && !gs_json_get_bool(finding, "accepted", false)) {
            return true;
        }
    }
    return false;
}

static gs_json *summarise(summary *run) {
    gs_json_doc *doc = run->doc;
    const gs_json *findings = gs_list(run->whole, "findings");
    const char *headline = headline_of(run);
    bool strict = gs_json_get_bool(run->run, "strict", false);
    add_line(run, headline, NULL);
    tell_findings(run);
    bool has_unfinished = tell_blockers(run);
    if (!(gs_figure(gs_json_get(run->whole, "coverage"), "judged") > 0)) {
        const char *nothing = gs_json_count(findings) ? NO_GRADIENT : NOTHING;
        headline = gs_json_format(doc, "%s %s", headline, nothing);
        complain(run, nothing, strict);
    }
    if (has_unfinished) {
        complain(run, "A check did not finish.", strict);
    }
    if (gs_has(run->run, "baseline") && has_new_fault(findings)) {
        complain(run, "A fault is new: the baseline does not have it.", true);
    }
    gs_json *result = gs_json_object(doc);
    gs_json_set(doc, result, "report", run->whole);
    gs_json_set_string(doc, result, "headline", headline);
    gs_json_set(doc, result, "lines", run->lines);
    gs_json_set_bool(doc, result, "fails", run->fails);
    return result;
}

char *gs_suite_summary(const char *run_json, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    summary run = {.doc = doc, .lines = gs_json_array(doc)};
    run.run = gs_json_parse(doc, run_json, strlen(run_json), error);
    run.reports = gs_list(run.run, "reports");
    gs_json_sort(doc, run.reports, by_subject);
    if (run.run && (run.whole = report_of_run(&run))) {
        return gs_json_result(doc, summarise(&run), error);
    }
    if (run.run) {
        gs_no_memory(error);
    }
    gs_json_doc_free(doc);
    return NULL;
}
