#include "experiment/explain.h"

#include "experiment/interventions.h"
#include "experiment/stages.h"
#include "report/amend.h"
#include "report/query.h"

#include <string.h>

/* Too many to be causes: the search ran out of its budget. */
enum { MOST_CAUSES = 8 };

typedef struct explainer {
    gs_json_doc *doc;
    gs_prober prober;
    gs_stages stages;
    gs_intervention_search search;
    gs_json *findings;
} explainer;

/* The set of a finding's tensors, as outcomes name them. */
static const gs_json *tensors_of(const explainer *self, const gs_json *finding) {
    const gs_json *names = gs_list(finding, "tensors"), *wrong = self->prober.original.wrong;
    gs_json *set = gs_json_object(self->doc);
    for (size_t i = 0; i < gs_json_count(names); i++) {
        gs_json_set_bool(self->doc, set, gs_json_as_string(gs_json_at(names, i), ""), true);
    }
    return gs_json_get(wrong, GS_INSIDE_A_GRAPH) ? wrong : set;
}

static gs_json *names_among(gs_json_doc *doc, const gs_json *finding, const gs_json *tensors) {
    const gs_json *all = gs_list(finding, "tensors");
    gs_json *names = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(all); i++) {
        if (gs_json_get(tensors, gs_json_as_string(gs_json_at(all, i), ""))) {
            gs_json_push(doc, names, gs_json_at(all, i));
        }
    }
    return names;
}

/* A copy of the finding that covered most of these tensors, narrowed to them. */
static gs_json *original_finding(const explainer *self, const gs_json *tensors) {
    const gs_json *findings = self->prober.findings, *best = NULL;
    gs_json *names = NULL;
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        gs_json *covered = names_among(self->doc, gs_json_at(findings, i), tensors);
        if (!best || gs_json_count(covered) > gs_json_count(names)) {
            best = gs_json_at(findings, i);
            names = covered;
        }
    }
    gs_json *finding = gs_json_copy(self->doc, best);
    if (gs_json_count(names)) {
        gs_json_set(self->doc, finding, "tensors", names);
        if (!gs_json_get(tensors, gs_json_get_string(finding, "tensor", ""))) {
            gs_json_set(self->doc, finding, "tensor", gs_json_at(names, 0));
        }
    }
    return finding;
}

static gs_json *add_confirmed(const explainer *self, const gs_json *tensors,
                              const gs_outcome *before, const gs_outcome *after,
                              const char *intervention) {
    gs_json *finding = gs_json_push(self->doc, self->findings, original_finding(self, tensors));
    gs_json_set_number(self->doc, finding, "error_before", gs_outcome_error(before, tensors));
    gs_json_set_number(self->doc, finding, "error_after", gs_outcome_error(after, tensors));
    gs_json_set_bool(self->doc, finding, "confirmed", true);
    gs_json_set_string(self->doc, finding, "intervention", intervention);
    return finding;
}

static void move_to(gs_json_doc *doc, gs_json *finding, const gs_json *site) {
    gs_json_set_string(doc, finding, "mechanism", NULL);
    gs_json_set_string(doc, finding, "node", NULL);
    gs_json_set(doc, finding, "path", gs_json_array(doc));
    gs_json_set(doc, finding, "kernels", gs_json_array(doc));
    gs_take_members(doc, finding, site);
}

static gs_compile_stage blame_stage(explainer *self, gs_json *finding, const gs_json *tensors) {
    gs_compile_stage stage = gs_stage_at_fault(&self->stages, tensors);
    gs_json_set_string(self->doc, finding, "stage", gs_stage_name(stage));
    return stage;
}

/* ---- Causes that were seen at work, and not guessed from the graph ---- */

static void confirm_seen(const explainer *self, gs_json *finding) {
    gs_variant variant = {.backend = "eager", .in_place = true};
    const char *done = "running the graph as Dynamo captured it";
    if (gs_is(finding, "mechanism", "ignored-hook")) {
        variant = (gs_variant){0};
        gs_variant_set(self->doc, &variant, GS_FIELD_DYNAMO, "skip_nnmodule_hook_guards",
                       gs_json_bool(self->doc, false));
        done = "making Dynamo recompile when hooks change";
    }
    const gs_json *tensors = tensors_of(self, finding);
    gs_outcome after = gs_probe_variant(&self->prober, &variant, "confirming the cause");
    if (gs_outcome_cures(&after, tensors)) {
        add_confirmed(self, tensors, &self->prober.original, &after, done);
    } else {
        gs_json_push(self->doc, self->findings, finding);
    }
}

/* Whether the compiled step is what eager mode gives without the user's tensor hooks. */
static bool blame_dropped_hook(explainer *self) {
    gs_runner *runner = self->prober.runner;
    const gs_json *findings = self->prober.findings, *wrong = self->prober.original.wrong,
                  *site = NULL;
    if (gs_count_equal(findings, "check", "eager") < gs_json_count(findings)) {
        return false;
    }
    const gs_json *report = runner->kind->check_without_hooks(runner, &site);
    gs_outcome after = gs_outcome_of(self->doc, report);
    if (!report || !gs_outcome_cures(&after, wrong)) {
        return false;
    }
    gs_json *finding = add_confirmed(self, wrong, &self->prober.original, &after,
                                     "removing the hook from the eager program");
    move_to(self->doc, finding, site);
    gs_json_set_string(self->doc, finding, "mechanism", "dropped-hook");
    gs_json_set_string(self->doc, finding, "message",
                       "The compiled step does not pass the gradient through this hook.");
    blame_stage(self, finding, wrong);
    return true;
}

/* ---- Causes inside the graphs ---- */

/* A hazard through the line that was blamed already, or that is wrong at any magnitude. */
static const gs_json *hazard_at(const gs_intervention *item, const gs_json *finding) {
    for (size_t i = 0; i < gs_json_count(item->hazards); i++) {
        const gs_json *hazard = gs_json_at(item->hazards, i), *cause = gs_json_get(hazard, "cause");
        if ((gs_agree(cause, finding, "mechanism") && gs_agree(cause, finding, "node")) ||
            gs_json_get_bool(hazard, "notable", false)) {
            return cause;
        }
    }
    return NULL;
}

static void describe_operators(explainer *self, gs_interventions line, gs_json *finding) {
    gs_json_doc *doc = self->doc;
    gs_json *selectors = gs_json_set(doc, finding, "uncompiled", gs_json_array(doc));
    const char *operators = "";
    for (size_t i = 0; i < line.count; i++) {
        const char *selector = line.items[i]->selector, *colon = strrchr(selector, ':');
        operators = gs_json_format(doc, "%s%s%s", operators, i ? " and " : "",
                                   colon ? colon + 1 : selector);
        gs_json_push(doc, selectors, gs_json_string(doc, selector));
    }
    gs_json_set_string(doc, finding, "intervention",
                       gs_json_format(doc, "running %s uncompiled", operators));
    const gs_json *hazard = hazard_at(line.items[0], finding);
    const char *mechanism = gs_words(finding, "mechanism");
    bool is_stale = gs_is(finding, "mechanism", "stale-cache");
    bool keeps_mechanism = is_stale || gs_is(finding, "mechanism", "skipped-cast");
    gs_take_members(doc, finding, hazard ? hazard : line.items[0]->cause);
    if (hazard) {
        return;
    }
    if (keeps_mechanism) {
        gs_json_set_string(doc, finding, "mechanism", mechanism);
    }
    if (!is_stale) {
        gs_compile_stage stage = blame_stage(self, finding, tensors_of(self, finding));
        if (!keeps_mechanism) {
            gs_json_set_string(doc, finding, "message", gs_stage_message(stage));
        }
    }
}

static bool is_same_cause(const gs_intervention *a, const gs_intervention *b) {
    return a->line == b->line && strcmp(a->file, b->file) == 0 && !a->pin == !b->pin;
}

/* The interventions of one kind on the line of `chosen.items[place]`, unless an earlier one is so.
 */
static void add_cause(explainer *self, gs_interventions chosen, size_t place,
                      const gs_json *cured) {
    gs_experiment *experiment = self->prober.runner->experiment;
    gs_interventions line = gs_interventions_for(experiment, chosen.count);
    gs_interventions others = gs_interventions_for(experiment, chosen.count);
    for (size_t i = 0; i < chosen.count; i++) {
        gs_interventions *side =
            is_same_cause(chosen.items[i], chosen.items[place]) ? &line : &others;
        side->items[side->count++] = chosen.items[i];
    }
    if (line.items[0] != chosen.items[place]) {
        return;
    }
    const gs_outcome *without = gs_outcome_with(&self->search, others);
    const gs_json *tensors = gs_tensors_among(self->doc, cured, without->wrong, true);
    const char *rounding =
        line.count == 1 ? "rounding this one value"
                        : gs_json_format(self->doc, "rounding %zu values of this line", line.count);
    gs_json *finding = add_confirmed(self, gs_json_count(tensors) ? tensors : cured, without,
                                     gs_outcome_with(&self->search, chosen), rounding);
    if (line.items[0]->pin) {
        gs_take_members(self->doc, finding, line.items[0]->cause);
    } else {
        describe_operators(self, line, finding);
    }
}

/* No intervention inside the graphs helps. The stage is still proved, but the line is not. */
static void add_guess(explainer *self, const gs_json *tensors) {
    gs_runner *runner = self->prober.runner;
    gs_json *finding = gs_json_push(self->doc, self->findings, original_finding(self, tensors));
    if (gs_has(finding, "mechanism")) {
        return;
    }
    gs_compile_stage stage = blame_stage(self, finding, tensors);
    gs_json_set_string(self->doc, finding, "message", gs_stage_message(stage));
    const gs_json *suspects = stage == GS_STAGE_DYNAMO ? runner->kind->suspects(runner) : NULL;
    if (gs_has(suspects, "construct")) {
        move_to(self->doc, finding, gs_json_get(suspects, "construct"));
    }
}

static void search_graphs(explainer *self) {
    const gs_json *wrong = self->prober.original.wrong, *cured = NULL;
    gs_interventions chosen = {0};
    /* If Dynamo captured the wrong program, nothing done to its graphs can help. */
    if (!gs_is_wrong_after(&self->stages, GS_STAGE_DYNAMO, wrong)) {
        chosen = gs_smallest_cure(&self->search, &cured);
    }
    chosen.count = chosen.count <= MOST_CAUSES ? chosen.count : 0;
    for (size_t i = 0; i < chosen.count; i++) {
        add_cause(self, chosen, i, cured);
    }
    const gs_json *unexplained =
        gs_tensors_among(self->doc, wrong, chosen.count ? cured : NULL, false);
    if (gs_json_count(unexplained)) {
        add_guess(self, unexplained);
    }
}

/* Of what the compiler is to blame for. */
static void find_causes(explainer *self) {
    const gs_json *findings = self->prober.findings;
    size_t count = gs_json_count(findings);
    bool needs_no_search =
        !gs_json_count(self->prober.original.wrong) ||
        gs_count_equal(findings, "check", "same-as") + gs_count_own(findings) == count;
    bool were_seen = gs_count_equal(findings, "mechanism", "ignored-hook") +
                         gs_count_equal(findings, "mechanism", "missing-guard") ==
                     count;
    if (!needs_no_search && !were_seen && !blame_dropped_hook(self)) {
        search_graphs(self);
    }
    for (size_t i = 0; i < count; i++) {
        gs_json *finding = gs_json_at(findings, i);
        if (needs_no_search || gs_is(finding, "check", "same-as")) {
            gs_json_push(self->doc, self->findings, finding);
        } else if (were_seen) {
            gs_expect_trials(self->prober.runner->experiment, (int64_t)(count - 1 - i),
                             "causes to confirm");
            confirm_seen(self, finding);
        }
    }
}

gs_json *gs_explain(gs_runner *runner) {
    gs_json_doc *doc = gs_doc(runner->experiment);
    explainer self = {.doc = doc, .prober = gs_prober_for(runner), .findings = gs_json_array(doc)};
    self.stages.prober = self.search.prober = &self.prober;
    const gs_json *found = gs_list(runner->report, "findings");
    for (size_t i = 0; i < gs_json_count(found); i++) {
        if (gs_is_incurable(gs_json_at(found, i))) {
            gs_json_push(doc, self.findings, gs_json_at(found, i));
        }
    }
    find_causes(&self);
    gs_json_sort(doc, self.findings, gs_is_more_severe);
    return self.findings;
}
