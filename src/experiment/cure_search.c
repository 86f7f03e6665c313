#include "experiment/cure_search.h"

#include "experiment/interventions.h"
#include "judge/known_cures.h"
#include "report/amend.h"
#include "report/query.h"

#include <math.h>
#include <string.h>

/* Leaves the settings that this PyTorch has, and that are not so already. False if none is left. */
static bool keep_changes(gs_json_doc *doc, gs_variant *variant, const gs_json *settings) {
    gs_variant wanted = *variant;
    bool changes = false;
    *variant = (gs_variant){0};
    for (gs_field field = 0; field < GS_FIELDS; field++) {
        const gs_json *known = gs_json_get(settings, gs_field_name(field));
        for (size_t i = 0; i < gs_json_count(wanted.settings[field]); i++) {
            const char *name = gs_json_key_at(wanted.settings[field], i);
            if (gs_json_get(known, name) &&
                !(gs_has(known, name) && gs_agree(known, wanted.settings[field], name))) {
                gs_variant_set(doc, variant, field, name, gs_json_at(wanted.settings[field], i));
                changes = true;
            }
        }
    }
    return changes;
}

gs_cure_search gs_cure_search_for(gs_runner *runner) {
    gs_json_doc *doc = gs_doc(runner->experiment);
    const gs_json *rows = gs_known_cures(doc), *settings = runner->kind->settings(runner);
    gs_cure_search search = {.runner = runner, .report = gs_json_copy(doc, runner->report)};
    gs_report_blame_compiler(doc, search.report);
    gradsan_verdict verdict = gs_report_verdict(search.report);
    search.is_needed = verdict == GRADSAN_FAULT || verdict == GRADSAN_WARN;
    search.attempts = gs_allocate(runner->experiment, gs_json_count(rows), sizeof(gs_attempt));
    search.cures = gs_allocate(runner->experiment, gs_json_count(rows), sizeof(gs_cure));
    for (size_t i = 0; i < gs_json_count(rows); i++) {
        const gs_json *row = gs_json_at(rows, i);
        gs_attempt attempt = {.name = gs_words(row, "name"),
                              .variant = gs_variant_from(row),
                              .needs_lines = gs_json_get_bool(row, "needs_lines", false)};
        bool keeps_inductor = gs_json_get_bool(row, "keeps_inductor", true);
        gs_cure cure = {.mechanisms = gs_json_get_string(row, "mechanisms", ""),
                        .stages = gs_json_get_string(row, "stages", ""),
                        .required = gs_json_get_bool(row, "required", false),
                        .removes_stages = !keeps_inductor,
                        .keeps_inductor = keeps_inductor,
                        .ratio = NAN,
                        .low = NAN,
                        .high = NAN};
        bool fits = !gs_has(row, "device") ||
                    gs_agree(row, gs_json_get(search.report, "environment"), "device");
        if (attempt.needs_lines
                ? search.is_needed
                : cure.required || (fits && keep_changes(doc, &attempt.variant, settings))) {
            search.attempts[search.count] = attempt;
            search.cures[search.count++] = cure;
        }
    }
    return search;
}

static bool find_operators(const gs_cure_search *search, gs_attempt *attempt) {
    gs_json_doc *doc = gs_doc(search->runner->experiment);
    gs_prober prober = gs_prober_for(search->runner);
    const gs_json *cured = NULL;
    gs_interventions chosen =
        gs_smallest_cure(&(gs_intervention_search){.prober = &prober}, &cured);
    gs_json *selectors = gs_json_array(doc);
    for (size_t i = 0; i < chosen.count; i++) {
        /* A dump has lines of its own, and the cure is also for the script that it came from. */
        const char *const both[] = {chosen.items[i]->selector, chosen.items[i]->dumped_selector};
        for (size_t j = 0; j < GS_COUNT(both) && both[j]; j++) {
            gs_add_once(doc, selectors, both[j]);
        }
    }
    if (!gs_json_count(selectors)) {
        attempt->verdict = gs_report_verdict(search->report);
        attempt->reason = chosen.count ? "not needed, as pin cures it" : "no operator is to blame";
        return false;
    }
    gs_json_sort(doc, selectors, gs_json_alphabetical);
    gs_variant_set(doc, &attempt->variant, GS_FIELD_OPTIONS, GS_UNCOMPILED, selectors);
    return true;
}

static gs_json *names_of(gs_json_doc *doc, const gs_attempt *attempt) {
    const gs_json *lines = gs_list(attempt->variant.settings[GS_FIELD_OPTIONS], GS_UNCOMPILED);
    gs_json *names = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(lines); i++) {
        gs_add_once(
            doc, names,
            gs_json_format(doc, GS_BY_LINE "%s", gs_json_as_string(gs_json_at(lines, i), "")));
    }
    if (!lines) {
        gs_add_once(doc, names, attempt->name);
    }
    return names;
}

static void judge(const gs_cure_search *search, gs_attempt *attempt) {
    gs_runner *runner = search->runner;
    gs_json_doc *doc = gs_doc(runner->experiment);
    gs_check_plan plan = {.variant = attempt->variant,
                          .doing = gs_json_format(doc, "checking %s", attempt->name),
                          .with_caches = true};
    gs_json *report = runner->kind->check(runner, &plan);
    gs_report_conclude_cure(doc, report, search->report);
    gs_outcome outcome = gs_outcome_of(doc, report);
    const gs_json *wrong = gs_outcome_of(doc, search->report).wrong;
    attempt->verdict = gs_report_verdict(report);
    attempt->error =
        !gs_json_count(outcome.errors)
            ? NAN
            : gs_outcome_error(&outcome, gs_json_count(wrong) ? wrong : outcome.errors);
    attempt->reason = gs_words(report, "reason");
    attempt->names = names_of(doc, attempt);
    attempt->code = runner->kind->code(runner, &attempt->variant, attempt->names);
}

/* What the findings have under that key, as words between spaces. */
static const char *evidence(const gs_cure_search *search, const char *key) {
    const gs_json *findings = gs_list(search->report, "findings");
    const char *words = "";
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        words = gs_json_format(gs_doc(search->runner->experiment), "%s %s", words,
                               gs_json_get_string(gs_json_at(findings, i), key, ""));
    }
    return words;
}

static int64_t count_untried(const gs_cure_search *search, gs_effort effort) {
    int64_t count = 0;
    for (const gs_cure *cure = search->cures; cure < search->cures + search->count; cure++) {
        count +=
            cure->outcome == GS_CURE_UNTRIED && (cure->required || effort != GS_EFFORT_REQUIRED);
    }
    return count;
}

bool gs_try_next_cure(gs_cure_search *search, gs_effort effort) {
    int32_t next = gs_next_cure(search->cures, search->count, evidence(search, "mechanism"),
                                evidence(search, "stage"), effort);
    if (next < 0) {
        return false;
    }
    gs_attempt *attempt = &search->attempts[next];
    if (!attempt->needs_lines || find_operators(search, attempt)) {
        gs_expect_trials(search->runner->experiment, count_untried(search, effort) - 1,
                         "cures to try");
        judge(search, attempt);
    }
    search->cures[next].outcome = gs_outcome_of_cure(attempt->verdict);
    return true;
}

const gs_attempt *gs_best_attempt(const gs_cure_search *search) {
    int32_t best = gs_recommend_cure(search->cures, search->count);
    return best < 0 || !search->is_needed ? NULL : &search->attempts[best];
}

void gs_set_sizes(gs_json_doc *doc, gs_json *entry, const gs_cost *cost) {
    gs_json_set(doc, entry, "peak_memory_bytes",
                isfinite(cost->peak_bytes) ? gs_json_integer(doc, (int64_t)cost->peak_bytes)
                                           : gs_json_null(doc));
    gs_json_set_number(doc, entry, "compile_seconds", cost->compile_seconds);
}

static gs_json *workaround(const gs_cure_search *search, int32_t place) {
    gs_json_doc *doc = gs_doc(search->runner->experiment);
    const gs_attempt *attempt = &search->attempts[place];
    const gs_cure *cure = &search->cures[place];
    gs_json *entry = gs_json_object(doc);
    gs_json_set_string(doc, entry, "name", attempt->name);
    gs_json_set_bool(doc, entry, "cures", search->is_needed && cure->outcome == GS_CURE_WORKS);
    gs_json_set_number(doc, entry, "step_time_ratio", cure->ratio);
    gs_json_set_bool(doc, entry, "keeps_inductor", cure->keeps_inductor);
    gs_json_set_bool(doc, entry, "recommended", attempt == gs_best_attempt(search));
    gs_json_set_string(doc, entry, "reason", cure->outcome ? attempt->reason : "not tried yet");
    if (cure->outcome) {
        gs_json_set_string(doc, entry, "verdict", gradsan_verdict_name(attempt->verdict));
    }
    if (attempt->code) {
        gs_json_set_number(doc, entry, "error", attempt->error);
        gs_json_set_string(doc, entry, "code", attempt->code);
        gs_json_set(doc, entry, "cure", attempt->names);
    }
    if (attempt->cost) {
        gs_set_sizes(doc, entry, attempt->cost);
    }
    if (attempt->is_timed) {
        gs_json *interval = gs_json_set(doc, entry, "interval", gs_json_array(doc));
        gs_json_push(doc, interval, gs_json_number(doc, cure->low));
        gs_json_push(doc, interval, gs_json_number(doc, cure->high));
        gs_json_set_bool(doc, entry, "measurable", attempt->is_measurable);
    }
    return entry;
}

void gs_list_workarounds(const gs_cure_search *search, gs_json *report) {
    gs_json_doc *doc = gs_doc(search->runner->experiment);
    gs_json *table = gs_json_set(doc, report, "workarounds", gs_json_array(doc));
    for (int32_t i = 0; i < search->count; i++) {
        if (search->cures[i].outcome || search->cures[i].required) {
            gs_json_push(doc, table, workaround(search, i));
        }
    }
}
