#include "experiment/sides/commands.h"

#include "experiment/sides/draws.h"
#include "experiment/sides/match.h"
#include "experiment/sides/patterns.h"
#include "experiment/sides/report.h"
#include "experiment/sides/ties.h"
#include "job/folder.h"
#include "report/amend.h"
#include "report/command_line.h"
#include "report/query.h"
#include "tensor/dtype.h"

#define WIDE_MOVE 100

/* As given, without dropout, in float32 and nudged. Each runs both sides, and one for its floor. */
enum { AS_GIVEN, WITHOUT_DROPOUT, IN_FLOAT32, NUDGED, ATTEMPTS, RUNS_OF_AN_ATTEMPT = GS_SIDES + 1 };

/* Both sides, run in one way. */
typedef struct attempt {
    gs_side *sides;
    gs_rewrites rewrites;
    const gs_sketched_run *runs[GS_SIDES];
    gs_judged_sides judged;
} attempt;

/* A record has a floor only of its own precision. It costs no run, so it is preferred. */
static const gs_sketched_run *floor_run(void *context, gradsan_dtype precision, bool wide,
                                        int *side) {
    const attempt *self = context;
    if (wide && !self->sides[0].record && !self->sides[1].record) {
        return NULL; /* Running both again tells more. */
    }
    int best = 0;
    for (int each = 0; each < GS_SIDES; each++) {
        bool rounds_so = gs_precision_of(self->runs[each]) == precision;
        int merit = self->sides[each].record ? 3 * (rounds_so && !wide) : 1 + rounds_so;
        *side = merit > best ? each : *side;
        best = merit > best ? merit : best;
    }
    double epsilon = gs_epsilon_of(precision) * (wide ? WIDE_MOVE : 1);
    return best ? gs_run_side(&self->sides[*side], self->rewrites, epsilon, NULL) : NULL;
}

static void judge(attempt *self) {
    self->judged = gs_judge_sides(self->sides[0].script.experiment, self->runs[0], self->runs[1],
                                  floor_run, self);
}

static void expect_from(const attempt *self, int64_t next) {
    gs_expect_runs(self->sides[0].script.experiment, (ATTEMPTS - next) * RUNS_OF_AN_ATTEMPT, false,
                   "to finish");
}

/* Returns why that cannot be done, or NULL. */
static const char *run_again(attempt *self) {
    for (int i = 0; i < GS_SIDES; i++) {
        if (self->sides[i].record) {
            return "a record cannot be run again";
        }
    }
    for (int i = 0; i < GS_SIDES; i++) {
        gs_side *side = &self->sides[i];
        if (!(self->runs[i] = gs_run_side(side, self->rewrites, 0, NULL))) {
            return gs_json_format(gs_doc(side->script.experiment), "%s then %s (%s)",
                                  side->script.path, side->failed->failure,
                                  gs_launch_error(&side->script, side->failed));
        }
    }
    return NULL;
}

static bool has_verdict(const attempt *self, gradsan_verdict verdict) {
    const gs_judged_sides *judged = &self->judged;
    bool has = false;
    for (int kind = 0; kind < GS_KINDS && judged->cells[kind]; kind++) {
        for (size_t i = 0; i < (size_t)judged->steps * judged->matching.count; i++) {
            has |= judged->cells[kind][i].verdict == verdict;
        }
    }
    return has;
}

/* Equal states of the generators do not prove equal masks, but equal losses do. */
static bool may_be_dropout(const attempt *self) {
    const gs_judged_sides *judged = &self->judged;
    int64_t wrong = gs_first_wrong_step(judged, GS_GRADIENT);
    int64_t step = wrong >= 0 ? wrong : judged->gap_step;
    return (wrong >= 0 || judged->gap || judged->unclear) &&
           (judged->gap || !gs_are_only_scaled(judged)) &&
           !gs_losses_prove_draws(self->runs[0], self->runs[1], step, judged->steps) &&
           (gs_draws_in_training(self->runs[0]) || gs_draws_in_training(self->runs[1]));
}

static void try_without_dropout(attempt *self, gs_comparison_story *story) {
    attempt other = *self;
    other.rewrites.without_dropout = true;
    expect_from(self, WITHOUT_DROPOUT);
    story->dropout_obstacle = run_again(&other);
    if (!story->dropout_obstacle &&
        gs_json_count(other.runs[0]->dropout) + gs_json_count(other.runs[1]->dropout)) {
        *self = other;
        judge(self);
    }
}

static void try_in_float32(attempt *self, gs_comparison_story *story) {
    attempt other = *self;
    other.rewrites.in_float32 = true;
    expect_from(self, IN_FLOAT32);
    story->half = self->judged.precisions[GS_GRADIENT];
    story->float32_obstacle = run_again(&other);
    if (story->float32_obstacle) {
        return;
    }
    judge(&other);
    if (!other.judged.cells[GS_GRADIENT] && self->judged.cells[GS_GRADIENT]) {
        story->float32_obstacle = "the two then start from different weights";
    } else if (has_verdict(self, GRADSAN_WARN) &&
               (!gs_is_sporadic(&self->judged) ||
                gs_first_wrong_step(&self->judged, GS_UPDATE) >= 0) &&
               !has_verdict(&other, GRADSAN_WARN) && !has_verdict(&other, GRADSAN_FAULT)) {
        story->agrees_in_float32 = true;
    } else {
        *self = other;
    }
}

/* A nudge is too small to change a weight in half precision. */
static void rule_out_ties(attempt *self) {
    attempt other = *self;
    other.rewrites.nudged = true;
    expect_from(self, NUDGED);
    bool has_run = !gs_is_low_precision(self->judged.precisions[GS_GRADIENT]) && !run_again(&other);
    if (has_run) {
        judge(&other);
    }
    if (!has_run || !gs_keep_what_recurs(&self->judged, &other.judged)) {
        gs_doubt_gradients(&self->judged);
    }
}

static void try_guard(gs_side *sides, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!sides[i].record) {
            gs_try_guard(&sides[i].script);
            return;
        }
    }
}

gs_json *gs_compare_command(gs_experiment *experiment, const gs_json *options) {
    gs_side sides[] = {gs_side_from(experiment, "A", gs_json_get(options, "a")),
                       gs_side_from(experiment, "B", gs_json_get(options, "b"))};
    try_guard(sides, GS_SIDES);
    attempt self = {.sides = sides};
    expect_from(&self, AS_GIVEN);
    /* A record is read first, and the other side takes no more steps than the first has. */
    int first = !sides[0].record && sides[1].record;
    self.runs[first] = gs_run_side_as_given(&sides[first], NULL);
    int64_t *steps = &sides[!first].script.plan.steps, taken = self.runs[first]->steps;
    *steps = taken && taken < *steps && sides[first].record ? taken : *steps;
    self.runs[!first] = gs_run_side_as_given(&sides[!first], NULL);
    judge(&self);
    gs_comparison_story story = {
        .sides = sides, .judged = &self.judged, .as_given = {self.runs[0], self.runs[1]}};
    if (may_be_dropout(&self)) {
        try_without_dropout(&self, &story);
    }
    bool is_faint = gs_is_low_precision(self.judged.precisions[GS_GRADIENT]) &&
                    (gs_is_sporadic(&self.judged) ||
                     (has_verdict(&self, GRADSAN_WARN) && !has_verdict(&self, GRADSAN_FAULT)));
    if ((is_faint || (self.judged.wants_float32 && !has_verdict(&self, GRADSAN_FAULT))) &&
        self.judged.gap != GS_GAP_MISALIGNED) {
        try_in_float32(&self, &story);
    }
    if (gs_is_sporadic(&self.judged) && self.judged.gap != GS_GAP_MISALIGNED) {
        rule_out_ties(&self);
    }
    story.rewrites = self.rewrites;
    return gs_comparison_report(gs_doc(experiment), &story);
}

gs_json *gs_record_command(gs_experiment *experiment, const gs_json *options) {
    gs_json_doc *doc = gs_doc(experiment);
    gs_side side = gs_side_from(experiment, "the command", gs_json_get(options, "a"));
    try_guard(&side, 1);
    gs_expect_runs(experiment, 2, true, "to finish");
    gs_redaction redaction = {.doc = doc, .stores = true};
    gs_record_content content = {.command = gs_redact_words(&redaction, side.content.command)};
    const gs_sketched_run *run = gs_run_side_as_given(&side, &content.run);
    if (!run->count) {
        gs_refuse_input(experiment, "there is nothing to record, as no optimizer of torch.optim's "
                                    "kind took a step in the command.");
    }
    if (!gs_run_side(&side, (gs_rewrites){0}, gs_epsilon_of(gs_precision_of(run)),
                     &content.floor)) {
        gs_refuse_script(&side.script, side.failed, " when it was run again");
    }
    const char *path = gs_settings_path(doc, options, "output");
    gradsan_error error;
    if (!gs_record_save(&content, path, &error)) {
        gs_refuse_input(experiment, gs_json_format(doc, "%s.", error.message));
    }
    return gs_record_report(doc, &side, run, gs_model_of(experiment, run).count, path);
}

gs_json *gs_match_command(gs_experiment *experiment, const gs_json *options) {
    gs_json_doc *doc = gs_doc(experiment);
    gs_sketched_run runs[GS_SIDES];
    for (int side = 0; side < GS_SIDES; side++) {
        gs_stored_run stored;
        gradsan_error error;
        if (!gs_stored_run_load(doc, gs_settings_path(doc, options, side ? "b" : "a"), &stored,
                                &error) ||
            !gs_sketched_run_of(doc, &stored, &runs[side], &error)) {
            gs_refuse_input(experiment, gs_json_format(doc, "%s.", error.message));
        }
    }
    gs_matching matching = gs_match_runs(experiment, &runs[0], &runs[1]);
    gs_json *result = gs_json_object(doc), *matches = gs_report_list(doc, result, "matches");
    for (size_t i = 0; i < matching.count; i++) {
        gs_json *match = gs_json_push(doc, matches, gs_json_array(doc));
        for (int side = 0; side < GS_SIDES; side++) {
            gs_list_members(doc, gs_json_push(doc, match, gs_json_array(doc)),
                            matching.matches[i]->sides[side]);
        }
    }
    for (int side = 0; side < GS_SIDES; side++) {
        gs_list_members(doc, gs_report_list(doc, result, "unmatched"), matching.unmatched[side]);
    }
    return result;
}
