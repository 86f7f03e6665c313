#include "experiment/script/check.h"

#include "experiment/script/join.h"
#include "ledger/ledger.h"
#include "report/amend.h"
#include "report/query.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#define EAGER "eager mode"
#define UNCACHED "a run with empty graph caches"
#define WITHOUT_COMPILING "running without compiling"
#define WITH_EMPTY_CACHES "running with empty caches"

#define TO_FINISH "to finish the check"

/* The most launches of each comparison. Eager mode and the unfused backend may each be tried in two
 * ways, and the watched launch is repeated for both comparisons. */
enum { EAGER_LAUNCHES = 5 * GS_SERIES_LAUNCHES, CACHE_LAUNCHES = 2 * GS_SERIES_LAUNCHES };

/* The comparison of eager mode with a launch that has eager mode's own kernels. */
typedef struct gs_compared {
    const char *change;
    gs_script_result result;
    const char *note;
    struct gs_compared *earlier;
} gs_compared;

/* One variant's launch under the checks, and its report so far. */
typedef struct watched {
    const char *doing;
    const gs_variant *change;
    const gs_launch *launch, *undisturbed;
    gs_json *report;
} watched;

static gs_json_doc *doc_of(const gs_script_runner *self) {
    return gs_doc(self->runner.experiment);
}

static gs_series series_for(gs_script_runner *self, const char *doing, const gs_variant *change) {
    gs_series series = {.script = &self->script, .doing = doing, .plan = self->script.plan};
    series.plan.change = change;
    series.plan.epsilon = self->first->record.facts.epsilon;
    return series;
}

static gs_series eager_series(gs_script_runner *self) {
    gs_series series = series_for(self, WITHOUT_COMPILING, NULL);
    series.plan.eager = true;
    return series;
}

static gs_script_result compare(const gs_script_runner *self, gs_series *candidate,
                                gs_series *reference, gs_meaning meaning, bool confirms) {
    return gs_compare_series(candidate, reference, self->first->record.facts.precision, &meaning,
                             confirms);
}

/* ---- The watched launch ---- */

static void free_ledger(void *ledger) {
    gs_ledger_free(ledger);
}

static const gs_json *empty_report(gs_experiment *experiment) {
    const gs_ledger *ledger = gs_defer(experiment, free_ledger, gs_ledger_new("run", "", NULL));
    const char *text = gs_defer(experiment, free, gs_ledger_report(ledger, NULL));
    return gs_json_parse(gs_doc(experiment), text, strlen(text), NULL);
}

/* A report of `run`, as one of this command. */
static gs_json *reframed(const gs_script_runner *self, const gs_json *of_run) {
    static const char *const ONLY_OF_RUN[] = {"script_exit", "process", "strict", "training",
                                              "history"};
    gs_json_doc *doc = doc_of(self);
    gs_json *report = gs_json_object(doc);
    for (size_t i = 0; i < gs_json_count(of_run); i++) {
        bool stays = true;
        for (size_t j = 0; j < GS_COUNT(ONLY_OF_RUN); j++) {
            stays &= strcmp(gs_json_key_at(of_run, i), ONLY_OF_RUN[j]) != 0;
        }
        gs_json_set(doc, stays ? report : NULL, gs_json_key_at(of_run, i), gs_json_at(of_run, i));
    }
    gs_json_set_integer(doc, gs_json_get(report, "environment"), "seed", self->script.plan.seed);
    gs_json_set_string(doc, report, "command", self->command);
    gs_json_set_string(doc, report, "subject", self->script.path);
    gs_json_set(doc, report, "invocation", gs_json_copy(doc, self->script.invocation));
    return report;
}

static watched watch(gs_script_runner *self, const char *doing, gs_launch_plan plan) {
    gs_json_doc *doc = doc_of(self);
    plan.watched = true;
    const gs_launch *launch = gs_launch_script(&self->script, doing, &plan);
    gs_json *report =
        reframed(self, launch->report ? launch->report : empty_report(self->runner.experiment));
    if (launch->failure) {
        gs_report_mark_inconclusive(doc, report,
                                    gs_json_format(doc, "When compiled, the script %s: %s",
                                                   launch->failure,
                                                   gs_launch_error(&self->script, launch)));
        gs_json_set_bool(doc, report, "complete", true);
    }
    return (watched){doing, plan.change, launch, NULL, report};
}

/* Further launches like the watched one, which is the first. A kernel that was run again may count
 * its calls, and so have changed the later steps: then another takes its place. */
static gs_series like_watched(gs_script_runner *self, watched *run, const char *doing) {
    gs_series series = series_for(self, WITH_EMPTY_CACHES, run->change);
    series.plan.uncached = true;
    series.first = run->launch->record.facts.has_rerun ? run->undisturbed : run->launch;
    run->undisturbed = gs_first_launch(&series);
    series.doing = doing;
    return series;
}

/* ---- Against eager mode ---- */

static bool draws_in_training(const gs_record *record) {
    for (const gs_process *one = record->processes; one < record->processes + record->count;
         one++) {
        for (size_t i = 1; i < one->count; i++) {
            if (strcmp(one->events[i].draws, one->events[0].draws) != 0) {
                return true;
            }
        }
    }
    return false;
}

/* A library that is told of the compiler may choose another attention kernel, which has another
 * dropout mask. */
static void pretend_if_needed(gs_script_runner *self, gs_series *candidate) {
    const gs_record *eager = &gs_first_launch(&self->eager)->record;
    if (!self->eager_pretends && eager->facts.asks_if_compiling && draws_in_training(eager) &&
        gs_series_differ(candidate, &self->eager, self->first->record.facts.precision)) {
        gs_series pretending = eager_series(self);
        pretending.plan.pretends = true;
        self->eager_pretends = !gs_first_launch(&pretending)->failure;
        self->eager = self->eager_pretends ? pretending : self->eager;
    }
}

/* `*obstacle` says what the script did, if another backend may do better. */
static gs_script_result compare_backend(gs_script_runner *self, const char *doing,
                                        const gs_variant *change, bool confirms,
                                        const char **obstacle) {
    gs_series candidate = series_for(self, doing, change);
    gs_launch launch = *gs_first_launch(&candidate);
    if (launch.failure || !launch.record.facts.graphs) {
        *obstacle = launch.failure = launch.failure ? launch.failure : "compiled nothing";
        return gs_failed_result(&self->script, EAGER, &launch);
    }
    self->unfused = self->unfused ? self->unfused : candidate.first;
    pretend_if_needed(self, &candidate);
    gs_script_result result =
        compare(self, &candidate, &self->eager,
                (gs_meaning){EAGER, GS_CAUSE_DIFFERS_FROM_EAGER, false}, confirms);
    *obstacle = result.is_misaligned && !gs_json_count(result.findings)
                    ? "drew other random numbers"
                    : NULL;
    return result;
}

/* With the change's backend if that allows it, or else with the first that allows a part of it. */
static void compare_unfused(gs_script_runner *self, const char *doing, gs_variant change,
                            bool confirms, gs_compared *compared) {
    gs_json_doc *doc = doc_of(self);
    if (gs_first_launch(&self->eager)->failure) {
        compared->result = gs_failed_result(&self->script, EAGER, self->eager.first);
        return;
    }
    /* That would give a checkpoint generators of its own. */
    gs_variant_set(doc, &change, GS_FIELD_FUNCTORCH, "graphsafe_rng_functionalization",
                   gs_json_bool(doc, false));
    const char *obstacle = NULL, *later_obstacle = NULL;
    compared->result = compare_backend(self, doing, &change, confirms, &obstacle);
    if (!obstacle || !gs_variant_uses(&change, "aot_eager")) {
        return;
    }
    change.backend = "eager";
    gs_script_result other = compare_backend(self, doing, &change, confirms, &later_obstacle);
    if (gs_json_count(other.findings) ||
        (!other.blocker && (!later_obstacle || compared->result.blocker))) {
        compared->result = other;
        compared->note =
            other.blocker
                ? NULL
                : gs_json_format(doc,
                                 "With the backend aot_eager the script %s, so eager mode was "
                                 "compared only with what Dynamo captures.",
                                 obstacle);
    }
}

/* Eager mode's own kernels take the place of Inductor, so its settings make no difference. */
static gs_variant unfused_form(gs_json_doc *doc, const gs_variant *change) {
    gs_variant unfused = change ? *change : (gs_variant){0};
    gs_json *lines = gs_list(unfused.settings[GS_FIELD_OPTIONS], GS_UNCOMPILED);
    unfused.settings[GS_FIELD_OPTIONS] = NULL;
    if (gs_json_count(lines)) {
        gs_variant_set(doc, &unfused, GS_FIELD_OPTIONS, GS_UNCOMPILED, lines);
    }
    if (!unfused.backend || gs_variant_uses(&unfused, GS_BACKEND)) {
        unfused.backend = "aot_eager";
    }
    unfused.in_place = false;
    return unfused;
}

static void join_unfused(gs_script_runner *self, const watched *run, bool confirms) {
    gs_experiment *experiment = self->runner.experiment;
    gs_json_doc *doc = doc_of(self);
    gs_variant change = unfused_form(doc, run->change);
    const char *key =
        gs_defer(experiment, free, gs_json_dump(doc, gs_variant_entry(doc, &change), NULL));
    gs_compared *compared = self->known;
    while (compared && strcmp(compared->change, key) != 0) {
        compared = compared->earlier;
    }
    if (!compared) {
        compared = gs_allocate(experiment, 1, sizeof *compared);
        *compared = (gs_compared){.change = key, .earlier = self->known};
        self->known = compared;
        compare_unfused(self, run->doing, change, confirms, compared);
    }
    gs_report_add_note(doc, run->report, compared->note);
    if (self->eager_pretends) {
        gs_report_add_note(doc, run->report,
                           "The script asks whether it is being compiled, and then draws other "
                           "random numbers. So eager mode was told that it is.");
    }
    gs_join_result(doc, run->report, &compared->result);
}

/* Adds the `eager` check. What Inductor gets wrong around a graph, such as an alias, shows only in
 * the watched launch itself, and only if that draws eager mode's numbers. In half precision its
 * other rounding can move a gradient by any amount, which moved weights do not show. */
static void join_eager(gs_script_runner *self, watched *run, bool confirms) {
    join_unfused(self, run, confirms);
    const gs_run_facts *facts = &self->first->record.facts;
    const gs_json *findings = gs_list(run->report, "findings");
    if (gs_json_count(findings) > gs_count_incurable(findings) ||
        run->launch->record.facts.may_draw || facts->epsilon > FLT_EPSILON ||
        gs_first_launch(&self->eager)->failure) {
        return;
    }
    gs_series candidate = like_watched(self, run, run->doing);
    gs_meaning meaning = {
        EAGER, facts->rounds_on_purpose ? GS_CAUSE_SKIPPED_CAST : GS_CAUSE_DIFFERS_FROM_EAGER,
        facts->rounds_on_purpose};
    gs_script_result result = compare(self, &candidate, &self->eager, meaning, confirms);
    /* These steps have been compared already, so only a launch that has failed leaves a doubt. */
    if (gs_json_count(result.findings) || result.has_failed) {
        gs_join_result(doc_of(self), run->report, &result);
    }
}

/* Both sides have the same kernels, so this also works where the script is random. */
static void join_caches(gs_script_runner *self, watched *run) {
    gs_series cached = series_for(self, "running with your graph caches", run->change);
    const gs_launch *launch = gs_first_launch(&cached);
    if (launch->failure) {
        gs_script_result result = gs_failed_result(&self->script, UNCACHED, launch);
        gs_join_result(doc_of(self), run->report, &result);
    } else if (launch->record.facts.cache_hits) {
        gs_series fresh = like_watched(self, run, WITH_EMPTY_CACHES);
        gs_script_result result = compare(
            self, &cached, &fresh, (gs_meaning){UNCACHED, GS_CAUSE_STALE_CACHE, false}, true);
        gs_join_result(doc_of(self), run->report, &result);
    }
}

/* ---- Whole checks ---- */

static void publish_so_far(const gs_script_runner *self) {
    gs_json *report = gs_json_copy(doc_of(self), self->runner.report);
    gs_report_cut_short(doc_of(self), report, "The checks did not finish.");
    gs_publish(self->runner.experiment, report);
}

static void refuse_if_broken(gs_script_runner *self) {
    gs_launch_plan plan = eager_series(self).plan;
    plan.records = GS_RECORDS_LOSSES;
    const gs_launch *eager = gs_launch_script(&self->script, WITHOUT_COMPILING, &plan);
    if (eager->failure) {
        gs_refuse_script(&self->script, eager, " when run without compiling");
    }
}

void gs_check_script(gs_script_runner *self, gs_launch_plan plan) {
    plan.kernels = true;
    gs_expect_runs(self->runner.experiment, 1 + EAGER_LAUNCHES + CACHE_LAUNCHES, false, TO_FINISH);
    watched run = watch(self, "checking each graph", plan);
    const gs_run_facts *facts = &run.launch->record.facts;
    self->first = run.launch;
    self->eager = eager_series(self);
    self->runner.report = run.report;
    self->runner.has_run = !run.launch->failure && facts->graphs;
    if (run.launch->failure && !run.launch->was_stopped) {
        refuse_if_broken(self);
    }
    if (self->notes_stop && run.launch->was_stopped && !run.launch->failure) {
        gs_report_add_note(doc_of(self), run.report,
                           gs_json_format(doc_of(self),
                                          "The script was stopped after %lld step%s (--steps).",
                                          (long long)plan.steps, plan.steps > 1 ? "s" : ""));
    }
    if (!self->runner.has_run) {
        return;
    }
    publish_so_far(self);
    run.doing = "comparing with eager mode";
    join_eager(self, &run, true);
    publish_so_far(self);
    if (facts->graphs > 1 || facts->has_caches) {
        gs_expect_runs(self->runner.experiment, CACHE_LAUNCHES, false, TO_FINISH);
        join_caches(self, &run);
    }
}

/* Further launches are made only for what such launches have found. */
gs_json *gs_check_script_variant(gs_runner *runner, const gs_check_plan *plan) {
    gs_script_runner *self = (gs_script_runner *)runner;
    const gs_json *findings = gs_list(runner->report, "findings");
    gs_launch_plan launch = self->script.plan;
    launch.change = &plan->variant;
    bool is_stale = false, differs = false;
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        const gs_json *finding = gs_json_at(findings, i);
        bool of_caches = gs_is(finding, "mechanism", "stale-cache");
        launch.kernels |= gs_is(finding, "check", "kernel") && gs_has(finding, "stage");
        is_stale |= of_caches;
        differs |= gs_is(finding, "check", "eager") && !of_caches;
    }
    watched run = watch(self, plan->doing, launch);
    if (run.launch->failure || !run.launch->record.facts.graphs) {
        return run.report;
    }
    if (differs || !plan->checks || gs_variant_uses(&plan->variant, "eager")) {
        join_eager(self, &run, !differs);
    }
    if (is_stale) {
        join_caches(self, &run);
    }
    return run.report;
}

gs_json *gs_check_script_without_hooks(gs_runner *runner, const gs_json **site) {
    gs_script_runner *self = (gs_script_runner *)runner;
    gs_json_doc *doc = doc_of(self);
    gs_series unhooked = eager_series(self), candidate = {.first = self->unfused};
    unhooked.plan.drops_hooks = true;
    gs_expect_runs(runner->experiment, GS_SERIES_LAUNCHES, false,
                   "to see whether a hook is the cause");
    const gs_launch *launch = gs_first_launch(&unhooked);
    *site = NULL;
    for (size_t i = 0; !*site && i < launch->record.count; i++) {
        *site = gs_json_at(launch->record.processes[i].hooks, 0);
    }
    if (!*site || !self->unfused || launch->failure) {
        return NULL;
    }
    gs_script_result result =
        compare(self, &candidate, &unhooked,
                (gs_meaning){EAGER, GS_CAUSE_DIFFERS_FROM_EAGER, false}, false);
    gs_json *report = gs_json_copy(doc, runner->report), *check = gs_json_object(doc);
    gs_json_set(doc, report, "tensors", gs_json_copy(doc, result.tensors));
    gs_json_set_string(doc, check, "name", "eager");
    gs_json_set_bool(doc, check, "ran", !result.blocker && !result.left_out);
    gs_json_push(doc, gs_json_set(doc, report, "checks", gs_json_array(doc)), check);
    gs_report_set_verdict(doc, report, GRADSAN_INCONCLUSIVE, result.blocker);
    return report;
}
