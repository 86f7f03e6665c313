#include "experiment/probes.h"

#include "report/amend.h"
#include "report/query.h"

#include <math.h>
#include <string.h>

static void add(gs_json_doc *doc, gs_json *set, const char *name) {
    gs_json_set_bool(doc, set, name, true);
}

static const char *name_of(const gs_json *tensor) {
    bool is_inside = gs_json_get_bool(tensor, "internal", false) && !gs_is_own(tensor) &&
                     !gs_is(tensor, "kind", "state");
    return is_inside ? GS_INSIDE_A_GRAPH : gs_json_get_string(tensor, "name", "");
}

static void add_tensors(gs_json_doc *doc, gs_outcome *outcome, const gs_json *tensors) {
    bool is_wrong_inside = false;
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        const gs_json *tensor = gs_json_at(tensors, i);
        const char *name = name_of(tensor);
        bool is_wrong = gs_report_verdict(tensor) != GRADSAN_PASS;
        bool is_inside = strcmp(name, GS_INSIDE_A_GRAPH) == 0;
        is_wrong_inside |= is_wrong && is_inside;
        if (is_wrong && !is_inside) {
            add(doc, outcome->wrong, name);
        }
        if (is_wrong || gs_json_get_number(tensor, "floor", 0) < 1) {
            double error = gs_json_get_number(tensor, "error", INFINITY);
            gs_json_set_number(doc, outcome->errors, name,
                               fmax(error, gs_tensor_error(outcome, name)));
        }
    }
    if (is_wrong_inside && !gs_json_count(outcome->wrong)) {
        add(doc, outcome->wrong, GS_INSIDE_A_GRAPH);
    }
}

gs_outcome gs_outcome_of(gs_json_doc *doc, const gs_json *report) {
    gs_outcome outcome = {gs_json_object(doc), gs_json_object(doc), gs_json_object(doc),
                          gs_json_object(doc), false};
    add_tensors(doc, &outcome, gs_list(report, "tensors"));
    const gs_json *checks = gs_list(report, "checks");
    for (size_t i = 0; i < gs_json_count(checks); i++) {
        if (gs_json_get_bool(gs_json_at(checks, i), "ran", false)) {
            add(doc, outcome.checks, gs_words(gs_json_at(checks, i), "name"));
        }
    }
    const gs_json *left_out = gs_json_get(gs_json_get(report, "coverage"), "left_out");
    for (size_t i = 0; i < gs_json_count(left_out); i++) {
        if (!gs_is(left_out, gs_json_key_at(left_out, i), "trusted")) {
            add(doc, outcome.unjudged, gs_json_key_at(left_out, i));
        }
    }
    outcome.finished =
        gs_has(outcome.checks, "eager") || gs_report_verdict(report) != GRADSAN_INCONCLUSIVE;
    return outcome;
}

bool gs_outcome_cures(const gs_outcome *outcome, const gs_json *tensors) {
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        if (gs_json_get(outcome->wrong, gs_json_key_at(tensors, i))) {
            return false;
        }
    }
    return outcome->finished;
}

double gs_tensor_error(const gs_outcome *outcome, const char *name) {
    const gs_json *error = gs_json_get(outcome->errors, name);
    return error ? gs_json_as_number(error, INFINITY) : 0;
}

double gs_outcome_error(const gs_outcome *outcome, const gs_json *tensors) {
    double most = 0;
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        most = fmax(most, gs_tensor_error(outcome, gs_json_key_at(tensors, i)));
    }
    return most;
}

gs_json *gs_tensors_among(gs_json_doc *doc, const gs_json *tensors, const gs_json *others,
                          bool inside) {
    gs_json *chosen = gs_json_object(doc);
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        if ((gs_json_get(others, gs_json_key_at(tensors, i)) != NULL) == inside) {
            add(doc, chosen, gs_json_key_at(tensors, i));
        }
    }
    return chosen;
}

static void add_accusers(gs_prober *prober, const gs_json *entries) {
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        const gs_json *entry = gs_json_at(entries, i);
        const char *check = gs_json_get_string(entry, "check", "");
        if (gs_report_verdict(entry) != GRADSAN_PASS) {
            gs_add_once(prober->doc, prober->checks, check);
            if (!gs_is_own(entry) && strcmp(check, "same-as") != 0) {
                add(prober->doc, prober->accusers, check);
            }
        }
    }
}

gs_prober gs_prober_for(gs_runner *runner) {
    gs_json_doc *doc = gs_doc(runner->experiment);
    gs_json *report = gs_json_copy(doc, runner->report);
    gs_report_blame_compiler(doc, report);
    gs_prober prober = {.runner = runner,
                        .doc = doc,
                        .report = report,
                        .findings = gs_list(report, "findings"),
                        .original = gs_outcome_of(doc, report),
                        .checks = gs_json_array(doc),
                        .accusers = gs_json_object(doc)};
    gs_add_once(doc, prober.checks, "backward");
    gs_add_once(doc, prober.checks, "eager");
    add_accusers(&prober, gs_list(report, "tensors"));
    add_accusers(&prober, prober.findings);
    return prober;
}

/* Gradients inside graphs have other names in each compile. So where the original left some out
 * too, only their number tells, or a name that it judged. */
static bool leaves_out_more(const gs_prober *prober, const gs_outcome *outcome) {
    const gs_outcome *original = &prober->original;
    const gs_json *more =
        gs_tensors_among(prober->doc, outcome->unjudged, original->unjudged, false);
    return gs_json_count(outcome->unjudged) > gs_json_count(original->unjudged) ||
           gs_json_count(gs_tensors_among(prober->doc, more, original->errors, true));
}

gs_outcome gs_probe_variant(const gs_prober *prober, const gs_variant *variant, const char *doing) {
    gs_check_plan plan = {.variant = *variant,
                          .doing = doing,
                          .checks = prober->checks,
                          .with_caches =
                              gs_count_equal(prober->findings, "mechanism", "stale-cache") > 0};
    gs_json *report = prober->runner->kind->check(prober->runner, &plan);
    gs_report_blame_compiler(prober->doc, report);
    gs_outcome outcome = gs_outcome_of(prober->doc, report);
    const gs_json *missing = gs_tensors_among(prober->doc, prober->accusers, outcome.checks, false);
    /* Where nothing that trains is compiled any more, `eager` alone has anything to judge. */
    bool has_graphs = gs_json_get_number(gs_json_get(report, "coverage"), "graphs", 0) > 0;
    if ((has_graphs ? gs_json_count(missing) > 0 : gs_has(missing, "eager")) ||
        leaves_out_more(prober, &outcome)) {
        outcome.finished = false;
    }
    return outcome;
}
