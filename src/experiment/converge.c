#include "experiment/converge.h"

#include "experiment/cure_search.h"
#include "judge/convergence.h"
#include "report/amend.h"
#include "report/query.h"

#include <math.h>
#include <string.h>

/* So that commands with neighbouring values of --seed share no run. */
#define SEED_SPACING 1000003

/* In the order of a report, which leaves out the control. That trains without rounding. */
typedef enum arm_name { EAGER, PERTURBED, COMPILED, CURED, CONTROL, ARMS } arm_name;

static const char *const NAMES[ARMS] = {"eager", "perturbed", "compiled", "cured", "unrounded"};

typedef struct arm {
    const gs_variant *variant; /* NULL for eager mode */
    gs_training *seeds;        /* with no points where it has not trained */
    const char *failure;
} arm;

typedef struct study {
    gs_runner *runner;
    gs_json_doc *doc;
    gs_converge_plan plan;
    arm arms[ARMS];
    size_t finished; /* seeds */
    bool is_one_batch;
    const char *no_neutral_loss;
    gs_seed_losses *own, *neutral; /* room for each seed's */
} study;

/* ---- Judging ---- */

static bool is_whole(const study *self, arm_name name, size_t seed) {
    const gs_training *training = &self->arms[name].seeds[seed];
    return training->points && training->steps >= self->plan.steps;
}

static double last_loss(const study *self, arm_name name, size_t seed, bool neutral) {
    const gs_training *training = &self->arms[name].seeds[seed];
    return !is_whole(self, name, seed) ? NAN
           : neutral                   ? training->neutral_loss
                                       : training->curve[training->points - 1];
}

static gs_seed_losses losses_of(const study *self, arm_name name, size_t seed, bool neutral) {
    return (gs_seed_losses){.initial = self->arms[EAGER].seeds[seed].curve[0],
                            .eager = last_loss(self, EAGER, seed, neutral),
                            .perturbed = last_loss(self, PERTURBED, seed, neutral),
                            .candidate = last_loss(self, name, seed, neutral),
                            .control = last_loss(self, CONTROL, seed, neutral)};
}

static bool can_judge(const study *self, arm_name name, size_t seed) {
    return is_whole(self, EAGER, seed) && is_whole(self, PERTURBED, seed) &&
           is_whole(self, name, seed);
}

/* Unless it `confirms`, it goes by the arms' own losses alone. */
static gs_convergence judge(const study *self, arm_name name, bool confirms) {
    size_t count = 0;
    for (size_t seed = 0; seed < self->finished; seed++) {
        if (can_judge(self, name, seed)) {
            self->own[count] = losses_of(self, name, seed, false);
            self->own[count].control = confirms ? self->own[count].control : NAN;
            self->neutral[count++] = losses_of(self, name, seed, true);
        }
    }
    return gs_judge_convergence(self->own, confirms ? self->neutral : NULL, count);
}

/* ---- The report ---- */

static void set_effect(gs_json_doc *doc, gs_json *entry, gs_convergence result) {
    gs_json_set_string(doc, entry, "verdict", result.verdict);
    gs_json_set_number(doc, entry, "effect", result.effect);
    gs_json *interval = gs_json_set(doc, entry, "interval", gs_json_array(doc));
    gs_json_push(doc, interval, gs_json_number(doc, result.low));
    gs_json_push(doc, interval, gs_json_number(doc, result.high));
}

static gs_json *arm_entry(const study *self, arm_name name) {
    gs_json_doc *doc = self->doc;
    gs_json *entry = gs_json_object(doc);
    gs_json_set_string(doc, entry, "name", NAMES[name]);
    gs_json *curves = gs_json_set(doc, entry, "losses", gs_json_array(doc));
    for (int64_t seed = 0; seed < self->plan.seeds; seed++) {
        const gs_training *training = &self->arms[name].seeds[seed];
        gs_json *curve = training->points ? gs_json_push(doc, curves, gs_json_array(doc)) : NULL;
        for (size_t i = 0; i < training->points; i++) {
            gs_json_push(doc, curve, gs_json_number(doc, training->curve[i]));
        }
    }
    if (name == COMPILED || name == CURED) {
        set_effect(doc, entry, judge(self, name, true));
    }
    return entry;
}

static gs_json *convergence_entry(const study *self) {
    gs_json_doc *doc = self->doc;
    gs_json *entry = gs_json_object(doc);
    gs_convergence result = judge(self, COMPILED, true);
    set_effect(doc, entry, result);
    gs_json_set_number(doc, entry, "yardstick", result.yardstick);
    if (self->runner->kind->is_script) {
        gs_json_set_string(doc, entry, "loss", "training");
    }
    gs_json_set_bool(doc, entry, "one_batch", self->is_one_batch);
    int64_t checkpoints[GS_CHECKPOINTS + 1];
    size_t count = gs_checkpoints(gs_own_steps(self->runner, self->plan.steps), checkpoints);
    gs_json *steps = gs_json_set(doc, entry, "steps", gs_json_array(doc));
    for (size_t i = 0; i < count; i++) {
        gs_json_push(doc, steps, gs_json_integer(doc, checkpoints[i]));
    }
    gs_json *arms = gs_json_set(doc, entry, "arms", gs_json_array(doc));
    for (arm_name name = EAGER; name < CONTROL; name++) {
        gs_json_push(doc, arms, arm_entry(self, name));
    }
    return entry;
}

/* What a reader of an arm's effect should know about rounding; or NULL. */
static const char *rounding_note(const study *self, arm_name name) {
    const char *apparent = judge(self, name, false).verdict;
    if (strcmp(apparent, "worse") != 0 && strcmp(apparent, "better") != 0) {
        return NULL;
    }
    if (strcmp(judge(self, name, true).verdict, apparent) != 0) {
        return gs_json_format(self->doc,
                              "The %s training does not count as %s. Eager mode's rounding favours "
                              "the weights that were "
                              "trained with it, and the difference is not confirmed %s.",
                              NAMES[name], apparent,
                              self->runner->kind->is_script
                                  ? "in the last steps, which are eager in every training"
                                  : "when the loss is computed without rounding");
    }
    return self->no_neutral_loss ? gs_json_format(self->doc,
                                                  "The step cannot run in float64, so rounding "
                                                  "alone may be behind a difference: %s",
                                                  self->no_neutral_loss)
                                 : NULL;
}

/* Without either of these arms, the compiled one cannot be judged. */
static const char *failure_of(const study *self) {
    return self->arms[COMPILED].failure ? self->arms[COMPILED].failure
                                        : self->arms[PERTURBED].failure;
}

static gs_json *report_of(const study *self) {
    gs_json *report = gs_json_copy(self->doc, self->runner->report);
    gs_json_set(self->doc, report, "convergence", convergence_entry(self));
    gs_report_add_note(self->doc, report, self->arms[CURED].failure);
    gs_report_add_note(self->doc, report, rounding_note(self, COMPILED));
    gs_report_add_note(self->doc, report, rounding_note(self, CURED));
    gs_report_conclude_training(self->doc, report);
    if (failure_of(self)) {
        gs_report_cut_short(self->doc, report, failure_of(self));
    }
    return report;
}

/* ---- Training ---- */

static void note(const study *self, const char *sentence) {
    gs_report_add_note(self->doc, self->runner->report, sentence);
}

/* NULL for eager mode. */
static const gs_variant *choose_cure(const study *self) {
    static const gs_variant PIN = {.backend = GS_BACKEND};
    gs_cure_search search = gs_cure_search_for(self->runner);
    if (!search.is_needed) {
        note(
            self,
            "The check found nothing to cure. The cured training uses pin, gradsan's own backend.");
        return &PIN;
    }
    while (gs_try_next_cure(&search, GS_EFFORT_FIRST)) {
    }
    const gs_attempt *best = gs_best_attempt(&search);
    note(
        self,
        best
            ? gs_json_format(self->doc, "The cured training uses %s, which passes the check.",
                             best->name)
            : "None of the likeliest cures passes the check, so the cured training is eager mode.");
    return best ? &best->variant : NULL;
}

static void train(study *self, arm_name name, size_t seed) {
    arm *one = &self->arms[name];
    if (one->failure && name != CONTROL) {
        return;
    }
    gs_training_plan plan = {
        .arm = NAMES[name],
        .doing = gs_json_format(self->doc, "training seed %zu of %lld, %s", seed + 1,
                                (long long)self->plan.seeds, NAMES[name]),
        .variant = one->variant,
        .seed = (int64_t)(((uint64_t)self->plan.first_seed + seed * SEED_SPACING) & INT64_MAX),
        .steps = self->plan.steps,
        .trainings = CONTROL * self->plan.seeds,
        .is_first_seed = seed == 0,
        .is_perturbed = name == PERTURBED,
        .is_unrounded = name == CONTROL,
        .is_reference = name == EAGER};
    gs_training training = self->runner->kind->train(self->runner, &plan);
    one->failure = training.failure;
    one->seeds[seed] = training.failure ? (gs_training){0} : training;
    self->is_one_batch |= training.is_one_batch;
    self->no_neutral_loss =
        training.no_neutral_loss ? training.no_neutral_loss : self->no_neutral_loss;
    for (size_t i = 0; i < gs_json_count(training.notes); i++) {
        note(self, gs_json_as_string(gs_json_at(training.notes, i), NULL));
    }
    if (name == EAGER && seed == 0 && training.steps < self->plan.steps) {
        self->plan.steps = training.steps;
        note(self,
             gs_json_format(self->doc,
                            "The script ends after %lld steps, so that is all that was trained.",
                            (long long)training.steps));
    }
    gs_publish(self->runner->experiment, report_of(self));
}

/* The control shows how much the manner of rounding matters. Float64 is slow, so only where needed.
 */
static bool needs_control(const study *self, arm_name name, size_t seed) {
    gs_seed_losses losses = losses_of(self, name, seed, false);
    return !self->runner->kind->is_script && can_judge(self, name, seed) &&
           gs_convergence_needs_control(&losses, last_loss(self, EAGER, seed, true));
}

static void train_seeds(study *self) {
    static const arm_name ORDER[] = {EAGER, COMPILED, PERTURBED, CURED};
    bool has_whole_seed = false;
    for (size_t seed = 0; seed < (size_t)self->plan.seeds; seed++) {
        bool is_script = self->runner->kind->is_script; /* which never trains a control */
        gs_expect_runs(self->runner->experiment,
                       (self->plan.seeds - (int64_t)seed) * (is_script ? CONTROL : ARMS), is_script,
                       "to train");
        for (size_t i = 0; i < GS_COUNT(ORDER); i++) {
            train(self, ORDER[i], seed);
            if (failure_of(self)) {
                return;
            }
        }
        if (needs_control(self, COMPILED, seed) || needs_control(self, CURED, seed)) {
            train(self, CONTROL, seed);
        }
        has_whole_seed |= can_judge(self, COMPILED, seed);
        self->finished++;
        gs_publish(self->runner->experiment, report_of(self));
    }
    if (!has_whole_seed) {
        self->arms[COMPILED].failure =
            gs_json_format(self->doc,
                           "With each seed, some training ended before step %lld, so they could "
                           "not be compared. Lower --steps.",
                           (long long)self->plan.steps);
    }
}

gs_json *gs_converge(gs_runner *runner, gs_converge_plan plan) {
    static const gs_variant AS_IT_IS = {0};
    gs_experiment *experiment = runner->experiment;
    if (!runner->has_run) {
        return runner->report;
    }
    study self = {.runner = runner,
                  .doc = gs_doc(experiment),
                  .plan = plan,
                  .own = gs_allocate(experiment, (size_t)plan.seeds, sizeof(gs_seed_losses)),
                  .neutral = gs_allocate(experiment, (size_t)plan.seeds, sizeof(gs_seed_losses))};
    for (arm_name name = EAGER; name < ARMS; name++) {
        self.arms[name].seeds = gs_allocate(experiment, (size_t)plan.seeds, sizeof(gs_training));
    }
    gs_publish(experiment, runner->report);
    self.arms[COMPILED].variant = &AS_IT_IS;
    self.arms[CURED].variant = choose_cure(&self);
    train_seeds(&self);
    return report_of(&self);
}
