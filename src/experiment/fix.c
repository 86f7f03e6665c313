#include "experiment/fix.h"

#include "base/array.h"
#include "experiment/cure_search.h"
#include "judge/timing.h"
#include "report/amend.h"
#include "report/query.h"

#include <stdlib.h>
#include <string.h>

static void try_cures(gs_cure_search *search, gs_effort effort) {
    do {
        gs_list_workarounds(search, search->runner->report);
        gs_publish(search->runner->experiment, search->runner->report);
    } while (gs_try_next_cure(search, effort));
}

static gs_json *baseline_of(gs_experiment *experiment, const gs_cost *plain) {
    gs_json_doc *doc = gs_doc(experiment);
    if (plain->failure || !plain->rounds) {
        return gs_json_null(doc);
    }
    double *sorted = gs_allocate(experiment, plain->rounds, sizeof *sorted);
    qsort(memcpy(sorted, plain->seconds, plain->rounds * sizeof *sorted), plain->rounds,
          sizeof *sorted, gs_ascending);
    gs_json *entry = gs_json_object(doc);
    gs_json_set_number(doc, entry, "step_seconds",
                       (sorted[(plain->rounds - 1) / 2] + sorted[plain->rounds / 2]) / 2);
    gs_set_sizes(doc, entry, plain);
    return entry;
}

static void compare_cost(gs_json_doc *doc, gs_attempt *attempt, gs_cure *cure,
                         const gs_cost *plain) {
    const gs_cost *cost = attempt->cost;
    gs_timing timing;
    if (cost->failure && !attempt->reason) {
        attempt->reason = gs_json_format(doc, "it could not be timed: %s", cost->failure);
    }
    if (!cost->failure && !plain->failure && cost->rounds == plain->rounds &&
        gs_judge_launches(plain->seconds, cost->seconds, cost->rounds, cost->launches, &timing,
                          NULL)) {
        cure->ratio = timing.ratio;
        cure->low = timing.low;
        cure->high = timing.high;
        attempt->is_timed = true;
        attempt->is_measurable = timing.measurable;
    }
}

/* Timing takes another compile, which a switch that is no cure is not worth. Gives the baseline. */
static gs_json *price(gs_cure_search *search, bool all) {
    gs_runner *runner = search->runner;
    gs_cost *costs = gs_allocate(runner->experiment, (size_t)search->count + 1, sizeof *costs);
    size_t count = 0;
    costs[count++].name = "the uncured step";
    for (int32_t i = 0; i < search->count; i++) {
        gs_attempt *attempt = &search->attempts[i];
        if (attempt->code &&
            (all || search->cures[i].required || search->cures[i].outcome == GS_CURE_WORKS)) {
            costs[count] = (gs_cost){.name = attempt->name, .variant = attempt->variant};
            attempt->cost = &costs[count++];
        }
    }
    runner->kind->time(runner, costs, count);
    for (int32_t i = 0; i < search->count; i++) {
        if (search->attempts[i].cost) {
            compare_cost(gs_doc(runner->experiment), &search->attempts[i], &search->cures[i],
                         &costs[0]);
        }
    }
    return baseline_of(runner->experiment, &costs[0]);
}

/* What the table does not say. */
static void advise(const gs_cure_search *search, gs_fix_plan plan) {
    gs_json_doc *doc = gs_doc(search->runner->experiment);
    gs_json *report = search->runner->report;
    const gs_attempt *best = gs_best_attempt(search);
    if (!best) {
        gs_report_add_note(
            doc, report,
            gs_words(report, "doubt") ? "A cure counts only once the whole check passes with it. "
                                        "Let that check finish first."
            : search->is_needed
                ? "No cure works. Run this step without torch.compile, "
                  "or "
                  "put @torch.compiler.disable on the function at fault and check again."
                : NULL);
        return;
    }
    bool keeps_inductor = false;
    for (int32_t i = 0; i < search->count; i++) {
        keeps_inductor |=
            search->cures[i].outcome == GS_CURE_WORKS && search->cures[i].keeps_inductor;
    }
    if (!keeps_inductor) {
        gs_report_add_note(
            doc, report,
            "No cure keeps Inductor on: only eager mode's kernels get this step right.");
    }
    if (best->needs_lines) {
        gs_report_add_note(
            doc, report,
            "The cure names operators by their line, so update it if that line moves.");
    }
    if (plan.lacks_backend &&
        (search->runner->kind->is_script || gs_variant_uses(&best->variant, GS_BACKEND))) {
        gs_report_add_note(doc, report,
                           gs_json_format(doc, "To train with those lines, install gradsan for %s.",
                                          plan.lacks_backend));
    }
}

gs_json *gs_fix(gs_runner *runner, gs_fix_plan plan) {
    gs_json_doc *doc = gs_doc(runner->experiment);
    gs_json *report = runner->report;
    const gs_json *findings = gs_list(report, "findings");
    if (runner->kind->is_script && !gs_json_count(findings) &&
        !gs_json_get_number(gs_json_get(report, "coverage"), "graphs", 0)) {
        return report; /* The script has nothing that a cure could change. */
    }
    if (gs_count_incurable(findings)) {
        gs_report_add_note(
            doc, report, "No setting of the compiler cures a fault of eager code: mend that line.");
        if (gs_count_incurable(findings) == gs_json_count(findings)) {
            return report;
        }
    }
    gs_cure_search search = gs_cure_search_for(runner);
    try_cures(&search, plan.tries_all     ? GS_EFFORT_ALL
                       : search.is_needed ? GS_EFFORT_SEVERAL
                                          : GS_EFFORT_REQUIRED);
    gs_json_set(doc, report, "baseline", price(&search, plan.tries_all));
    advise(&search, plan);
    gs_list_workarounds(&search, report);
    return report;
}

gs_json *gs_try_required_cures(gs_runner *runner) {
    gs_cure_search search = gs_cure_search_for(runner);
    try_cures(&search, GS_EFFORT_REQUIRED);
    return runner->report;
}
