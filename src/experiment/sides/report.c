#include "experiment/sides/report.h"

#include "experiment/sides/clipping.h"
#include "experiment/sides/patterns.h"
#include "report/amend.h"
#include "report/query.h"
#include "tensor/dtype.h"

static const char *const KINDS[] = {"gradient", "update"};

static gs_json *number_or_null(gs_json_doc *doc, int64_t number) {
    return number < 0 ? gs_json_null(doc) : gs_json_integer(doc, number);
}

static gs_json *side_entry(gs_json_doc *doc, const gs_side *side, const gs_sketched_run *run) {
    gs_json *entry = gs_json_object(doc);
    gs_json_set_string(doc, entry, "record", side->record);
    gs_json_set_integer(doc, entry, "steps", run->steps);
    gs_json_set_integer(doc, entry, "ranks", run->ranks);
    gs_json_set_integer(doc, entry, "runs", side->script.launches);
    gs_json_set_string(doc, entry, "precision",
                       run->count ? gs_dtype(gs_precision_of(run))->name : NULL);
    gs_json_set_string(doc, entry, "torch", run->torch);
    gs_json_set_string(doc, entry, "device", run->device);
    gs_json_set(doc, entry, "unmatched", gs_json_array(doc));
    return entry;
}

/* With a `comparison` that has those sides. */
static gs_json *new_report(gs_json_doc *doc, const char *command, const gs_side *sides,
                           const gs_sketched_run *const *runs, int count) {
    gs_json *report = gs_report_new(doc, command, NULL);
    gs_json *invocation = gs_json_set(doc, report, "invocation", gs_json_object(doc));
    gs_json *comparison = gs_json_set(doc, report, "comparison", gs_json_object(doc));
    for (int i = 0; i < count; i++) {
        gs_json_set(doc, invocation, i ? "b" : "a",
                    sides[i].content.command ? gs_json_copy(doc, sides[i].content.command)
                                             : gs_json_array(doc));
        gs_json_push(doc, gs_report_list(doc, comparison, "sides"),
                     side_entry(doc, &sides[i], runs[i]));
    }
    gs_json *environment = gs_json_get(report, "environment");
    gs_json_set_string(doc, environment, "torch", runs[count - 1]->torch);
    gs_json_set_string(doc, environment, "device", runs[count - 1]->device);
    return report;
}

/* ---- Tensors and findings ---- */

static bool is_worse(const gs_judged *cell, const gs_judged *than) {
    bool is_judged = cell->verdict != GRADSAN_INCONCLUSIVE;
    if (is_judged != (than->verdict != GRADSAN_INCONCLUSIVE)) {
        return is_judged;
    }
    int order = gs_verdict_severity(cell->verdict) - gs_verdict_severity(than->verdict);
    return order ? order > 0 : cell->error > than->error || isnan(than->error);
}

static gs_json *tensor_entry(gs_json_doc *doc, const gs_judged_sides *judged, gs_quantity_kind kind,
                             size_t place, bool is_void) {
    const gs_match *match = judged->matching.matches[place];
    gs_json *entry = gs_json_object(doc), *steps = gs_json_array(doc);
    int64_t worst = 0;
    for (int64_t step = 0; step < judged->steps; step++) {
        const gs_judged *cell = gs_judged_at(judged, kind, step, place);
        gs_json *one = gs_json_push(doc, steps, gs_json_object(doc));
        gs_json_set_string(doc, one, "verdict",
                           gradsan_verdict_name(is_void ? GRADSAN_INCONCLUSIVE : cell->verdict));
        gs_json_set_number(doc, one, "error", cell->error);
        gs_json_set_number(doc, one, "floor", cell->floor);
        worst = is_worse(cell, gs_judged_at(judged, kind, worst, place)) ? step : worst;
    }
    const gs_measured *measured = &gs_judged_at(judged, kind, worst, place)->measured;
    int own = match->tied_to && match->sides[0].at == match->tied_to->sides[0].at;
    gs_json_set_string(doc, entry, "name", gs_members_name(doc, match->sides[own]));
    gs_json_set_string(doc, entry, "partner", gs_members_name(doc, match->sides[!own]));
    gs_json_set_string(doc, entry, "kind", KINDS[kind]);
    gs_take_members(doc, entry, gs_json_at(steps, (size_t)worst));
    gs_json_set_string(doc, entry, "check", "compare");
    gs_json_set_string(doc, entry, "against", "side A");
    gs_json_set_number(doc, entry, "cosine", measured->stats.cosine);
    gs_json_set_number(doc, entry, "norm_ratio", measured->stats.norm_ratio);
    gs_json_set_integer(doc, entry, "step", worst);
    gs_json_set_integer(doc, entry, "optimizer_step", worst);
    gs_json_set(doc, entry, "rank", number_or_null(doc, measured->rank));
    gs_json_set(doc, entry, "steps", steps);
    return entry;
}

/* Of the wrong ones among `tensors`, which are in order from the loss. */
static void add_finding(gs_json_doc *doc, gs_json *report, gs_pattern pattern, int64_t step,
                        const gs_json *tensors, gradsan_verdict verdict) {
    gs_json *finding = gs_json_push(doc, gs_list(report, "findings"), gs_json_object(doc));
    gs_json *names = gs_report_list(doc, finding, "tensors");
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        gradsan_verdict own = gs_report_verdict(gs_json_at(tensors, i));
        if (own == GRADSAN_WARN || own == GRADSAN_FAULT) {
            gs_json_push(doc, names, gs_json_get(gs_json_at(tensors, i), "name"));
            verdict = own == GRADSAN_FAULT ? own : verdict;
        }
    }
    gs_json_set_string(doc, finding, "verdict", gradsan_verdict_name(verdict));
    gs_json_set_string(doc, finding, "check", "compare");
    gs_json_set_string(doc, finding, "tensor", gs_json_as_string(gs_json_at(names, 0), ""));
    gs_json_set_string(doc, finding, "mechanism", pattern.mechanism);
    gs_json_set_string(doc, finding, "message", pattern.message);
    gs_json_set_bool(doc, finding, "confirmed", false);
    gs_json_set_integer(doc, finding, "step", step);
    gs_json_set_integer(doc, finding, "optimizer_step", step);
    static const char *const unknown[] = {"stage", "file", "line", "rank"};
    for (size_t i = 0; i < GS_COUNT(unknown); i++) {
        gs_json_set(doc, finding, unknown[i], gs_json_null(doc));
    }
}

/* If `is_void`, its differences mean nothing. */
static void add_kind(gs_json_doc *doc, gs_json *report, const gs_judged_sides *judged,
                     gs_quantity_kind kind, bool is_void) {
    gs_json *tensors = gs_json_array(doc);
    for (size_t i = 0; i < judged->matching.count; i++) {
        gs_json_push(doc, gs_list(report, "tensors"),
                     gs_json_push(doc, tensors, tensor_entry(doc, judged, kind, i, is_void)));
    }
    int64_t step = gs_first_wrong_step(judged, kind);
    if (step >= 0 && !is_void) {
        add_finding(doc, report, gs_pattern_of(doc, judged, kind), step, tensors, GRADSAN_WARN);
    }
}

static const char *rates_of(gs_json_doc *doc, const gs_sketched_run *run) {
    const char *text = "";
    for (size_t i = 0; i < gs_json_count(run->dropout); i++) {
        text =
            gs_json_format(doc, "%s%s%.4g", text, i ? " and " : "", gs_figure_at(run->dropout, i));
    }
    return *text ? text : "0";
}

/* Turning dropout off must not hide that the two sides have other rates. */
static void compare_rates(gs_json_doc *doc, gs_json *report, const gs_judged_sides *judged) {
    const char *ours = rates_of(doc, judged->matching.models[0].run);
    const char *theirs = rates_of(doc, judged->matching.models[1].run);
    if (strcmp(ours, theirs) != 0 && judged->gap != GS_GAP_MISALIGNED) {
        const char *message = gs_json_format(doc,
                                             "The rate of dropout is %s in A against %s in B. A "
                                             "model that is left in eval() has none.",
                                             ours, theirs);
        add_finding(doc, report, (gs_pattern){"other-dropout", message}, 0, NULL, GRADSAN_FAULT);
        return;
    }
    /* Shards and padding change the elements, and fusing changes the calls, but neither does both.
     */
    const gs_step_facts *a = &judged->matching.models[0].run->facts[judged->steps - 1];
    const gs_step_facts *b = &judged->matching.models[1].run->facts[judged->steps - 1];
    double calls[] = {a->dropout_calls / (double)a->passes, b->dropout_calls / (double)b->passes};
    if (fabs(calls[0] - calls[1]) >= 1 && fabs(a->dropped - b->dropped) > 0 &&
        (calls[0] < calls[1]) == (a->dropped < b->dropped)) {
        const char *message = gs_json_format(
            doc,
            "The number of places with dropout in a forward pass is %.4g in A against %.4g in B.",
            calls[0], calls[1]);
        add_finding(doc, report, (gs_pattern){"other-dropout", message}, 0, NULL, GRADSAN_WARN);
    }
}

/* An update that differs makes the later gradients differ too. */
static bool comes_first(const gs_json *a, const gs_json *b) {
    return gs_agree(a, b, "verdict") ? gs_figure(a, "step") < gs_figure(b, "step")
                                     : gs_is_more_severe(a, b);
}

/* ---- The whole ---- */

static void add_notes(gs_json_doc *doc, gs_json *report, const gs_comparison_story *story) {
    const gs_judged_sides *judged = story->judged;
    if (story->rewrites.without_dropout) {
        gs_report_add_note(doc, report,
                           "Both sides were compared with dropout turned off, as they may draw "
                           "other masks. A fault in the masks themselves would be missed.");
    }
    if (story->rewrites.in_float32) {
        gs_report_add_note(
            doc, report,
            gs_json_format(doc,
                           "Both sides were compared in float32, as %s was too noisy "
                           "to tell. A difference that only it has would be missed.",
                           gs_dtype(story->half)->name));
    }
    if (story->agrees_in_float32) {
        gs_report_add_note(
            doc, report,
            gs_json_format(doc,
                           "In float32 the two agree, so what differs is how they round in %s.",
                           gs_dtype(story->half)->name));
    }
    const gs_json *untrained = judged->matching.models[1].run->untrained;
    if (gs_json_count(untrained) && gs_json_count(judged->matching.models[0].run->untrained)) {
        gs_report_add_note(doc, report,
                           gs_json_format(doc,
                                          "Some parameters, such as %s, get a gradient but are in "
                                          "no optimizer. They were not compared.",
                                          gs_json_as_string(gs_json_at(untrained, 0), "")));
    }
    if (judged->matching.edits_differ) {
        gs_report_add_note(doc, report,
                           "Only one side changes some weights outside its optimizer, so the "
                           "gradients were compared at the first step alone.");
    }
    int64_t overflows = 0;
    bool is_unseeded = false;
    for (int64_t step = 0; judged->cells[GS_UPDATE] && step < judged->steps; step++) {
        overflows += judged->matching.models[0].run->facts[step].overflowed ||
                     judged->matching.models[1].run->facts[step].overflowed;
        for (size_t i = 0; i < judged->matching.count; i++) {
            const gs_measured *one = &gs_judged_at(judged, GS_UPDATE, step, i)->measured;
            is_unseeded |=
                one->steps[0] && !gs_json_get_bool(one->steps[0]->call, "is_seeded", true);
        }
    }
    if (overflows) {
        gs_report_add_note(doc, report,
                           gs_json_format(doc,
                                          "A loss scale overflowed in %lld of the steps, whose "
                                          "gradients were not compared.",
                                          (long long)overflows));
    }
    if (is_unseeded) {
        gs_report_add_note(doc, report,
                           "The optimizer takes further gradients during its step, so its update "
                           "was compared at the first step alone.");
    }
}

static void describe(gs_json_doc *doc, gs_json *comparison, const gs_comparison_story *story) {
    const gs_judged_sides *judged = story->judged;
    gs_json_set_integer(doc, comparison, "steps", judged->cells[GS_GRADIENT] ? judged->steps : 0);
    gs_json_set_integer(
        doc, comparison, "parameters",
        (int64_t)(judged->matching.models[0].count - judged->matching.unmatched[0].count));
    gs_json_set_bool(doc, comparison, "without_dropout", story->rewrites.without_dropout);
    gs_json_set_bool(doc, comparison, "in_float32", story->rewrites.in_float32);
    for (int side = 0; side < GS_SIDES; side++) {
        gs_json *names =
            gs_list(gs_json_at(gs_list(comparison, "sides"), (size_t)side), "unmatched");
        gs_list_members(doc, names, judged->matching.unmatched[side]);
    }
}

gs_json *gs_comparison_report(gs_json_doc *doc, const gs_comparison_story *story) {
    const gs_judged_sides *judged = story->judged;
    gs_json *report = new_report(doc, "compare", story->sides, story->as_given, GS_SIDES);
    describe(doc, gs_json_get(report, "comparison"), story);
    const char *incomparable = gs_incomparable(doc, story);
    bool ran = judged->cells[GS_GRADIENT] != NULL;
    if (ran) {
        add_kind(doc, report, judged, GS_GRADIENT,
                 incomparable || gs_clipping_explains(doc, judged, GS_GRADIENT));
        add_kind(doc, report, judged, GS_UPDATE, gs_clipping_explains(doc, judged, GS_UPDATE));
        compare_rates(doc, report, judged);
    }
    gs_json *check = gs_json_push(doc, gs_list(report, "checks"), gs_json_object(doc));
    gs_json_set_string(doc, check, "name", "compare");
    gs_json_set(doc, check, "graph", gs_json_null(doc));
    gs_json_set_bool(doc, check, "ran", ran);
    gs_json_set_string(doc, check, "reason", ran ? NULL : "the two cannot be compared");
    add_notes(doc, report, story);
    gs_json *findings = gs_list(report, "findings");
    gs_json_sort(doc, findings, comes_first);
    bool found = gs_json_count(findings) > 0;
    gs_report_set_verdict(doc, report,
                          found ? gs_report_verdict(gs_json_at(findings, 0)) : GRADSAN_PASS, NULL);
    /* Beside a finding, what lies just under its bar is no news. */
    gs_judged_sides plain = *judged;
    gs_comparison_story rest = *story;
    plain.unclear = found ? NULL : plain.unclear;
    rest.judged = &plain;
    const char *blocker = incomparable ? incomparable : gs_comparison_blocker(doc, &rest);
    if (blocker) {
        gs_report_mark_inconclusive(doc, report, blocker);
    }
    return report;
}

gs_json *gs_record_report(gs_json_doc *doc, const gs_side *side, const gs_sketched_run *run,
                          size_t parameters, const char *path) {
    gs_json *report = new_report(doc, "record", side, &run, 1);
    gs_json *comparison = gs_json_get(report, "comparison");
    gs_json_set_string(doc, report, "subject", path);
    gs_json_set_integer(doc, comparison, "steps", run->steps);
    gs_json_set_integer(doc, comparison, "parameters", (int64_t)parameters);
    gs_report_set_verdict(doc, report, GRADSAN_PASS, NULL);
    return report;
}
