#include "experiment/sides/blockers.h"

#include "experiment/sides/clipping.h"
#include "experiment/sides/draws.h"
#include "experiment/sides/patterns.h"
#include "tensor/dtype.h"

static const char *const SIDES[] = {"A", "B"};

static const gs_sketched_run *run_of(const gs_comparison_story *story, int side) {
    return story->judged->matching.models[side].run;
}

/* "a, b and 3 more". */
static const char *listed(gs_json_doc *doc, const char *first, const char *second, size_t count) {
    return count == 1   ? first
           : count == 2 ? gs_json_format(doc, "%s and %s", first, second)
                        : gs_json_format(doc, "%s, %s and %zu more", first, second, count - 2);
}

static const char *names_of(gs_json_doc *doc, gs_members members) {
    return listed(doc, members.at[0]->name, members.at[members.count > 1]->name, members.count);
}

static const char *other_weights(gs_json_doc *doc, const gs_matching *matching) {
    const gs_members *left = matching->unmatched;
    const char *which =
        left[0].count && left[1].count
            ? gs_json_format(doc, " Nothing on the other side matches A's %s, or B's %s.",
                             names_of(doc, left[0]), names_of(doc, left[1]))
            : "";
    return gs_json_format(doc,
                          "The two start from different weights, so their gradients cannot be "
                          "compared.%s Give both the same seed and make the layers in the same "
                          "order, or load the same checkpoint in both.",
                          which);
}

const char *gs_incomparable(gs_json_doc *doc, const gs_comparison_story *story) {
    for (int side = 0; side < GS_SIDES; side++) {
        if (!run_of(story, side)->count && !gs_json_count(run_of(story, side)->left_out)) {
            return gs_json_format(
                doc,
                "In %s, no optimizer took a step, so there is nothing to compare. "
                "gradsan follows each torch.optim.Optimizer, outside CUDA graphs.%s%s",
                SIDES[side], story->sides[side].last_line ? " Its last line: " : "",
                story->sides[side].last_line ? story->sides[side].last_line : "");
        }
    }
    if (!story->judged->cells[GS_GRADIENT]) {
        return other_weights(doc, &story->judged->matching);
    }
    if (gs_may_shuffle_otherwise(run_of(story, 0), run_of(story, 1)) &&
        gs_looks_like_other_batches(story->judged)) {
        return "The two seem to draw different batches: their gradients are as far apart as those "
               "of "
               "two steps. Turn shuffling off, so that each step has the same data and labels in "
               "both.";
    }
    return NULL;
}

static const char *in_float32(gs_json_doc *doc, const gs_comparison_story *story) {
    if (story->float32_obstacle) {
        return gs_json_format(doc, " Float32 would tell, but %s. Make both sides train in it.",
                              story->float32_obstacle);
    }
    return gs_is_low_precision(story->judged->precisions[GS_GRADIENT])
               ? " Make both sides train in float32."
               : " Seed the script from neither the clock nor os.urandom, or start it from trained "
                 "weights.";
}

static const char *largest_difference(gs_json_doc *doc, const gs_judged_sides *judged) {
    const char *text = "";
    double largest = 0;
    for (size_t i = 0; i < GS_KINDS * judged->matching.count; i++) {
        const gs_judged *cell = gs_judged_at(judged, i % GS_KINDS, judged->gap_step, i / GS_KINDS);
        if (cell->verdict == GRADSAN_INCONCLUSIVE && cell->measured.stats.distance > largest) {
            largest = cell->measured.stats.distance;
            text = gs_json_format(
                doc, ", by %.3g%% in the %s of %s", 100 * cell->error,
                i % GS_KINDS ? "update" : "gradient",
                gs_members_name(doc, judged->matching.matches[i / GS_KINDS]->sides[0]));
        }
    }
    return text;
}

static const char *of_gap(gs_json_doc *doc, const gs_comparison_story *story) {
    const char *obstacle = story->dropout_obstacle;
    switch (story->judged->gap) {
    case GS_GAP_MISALIGNED:
        return gs_json_format(
            doc,
            "The two draw different random numbers%s, so their gradients cannot be compared from "
            "step "
            "%lld on. %s",
            story->rewrites.without_dropout ? ", even without dropout" : "",
            (long long)story->judged->gap_step,
            obstacle
                ? gs_json_format(
                      doc, "gradsan would turn dropout off, but %s. Turn it off in both.", obstacle)
                : "Turn off what is random, or draw it for the whole batch from a generator of "
                  "its own.");
    case GS_GAP_UNREPEATABLE:
        return gs_json_format(doc, "Rounding alone changes the steps too much to compare them.%s",
                              in_float32(doc, story));
    default:
        return gs_json_format(
            doc,
            "The two differ%s, but what rounding explains could not be measured. That takes at "
            "least two steps, and a side that runs again from the same starting weights.",
            largest_difference(doc, story->judged));
    }
}

/* The first match of which a kind was never judged, or NULL. */
static const gs_match *unjudged(const gs_judged_sides *judged) {
    for (size_t i = 0; i < GS_KINDS * judged->matching.count; i++) {
        bool is_judged = false, is_spoiled = false;
        for (int64_t step = 0; step < judged->steps; step++) {
            const gs_judged *cell = gs_judged_at(judged, i % GS_KINDS, step, i / GS_KINDS);
            is_judged |= cell->verdict != GRADSAN_INCONCLUSIVE;
            is_spoiled |= cell->verdict == GRADSAN_INCONCLUSIVE && cell->measured.is_measured;
        }
        if (!is_judged || is_spoiled) {
            return judged->matching.matches[i / GS_KINDS];
        }
    }
    return NULL;
}

const char *gs_comparison_blocker(gs_json_doc *doc, const gs_comparison_story *story) {
    const gs_judged_sides *judged = story->judged;
    for (int side = 0; side < GS_SIDES; side++) {
        const char *left_out =
            gs_json_as_string(gs_json_at(run_of(story, side)->left_out, 0), NULL);
        const char *waiting = gs_json_as_string(gs_json_at(run_of(story, side)->waiting, 0), NULL);
        if (judged->matching.unmatched[side].count) {
            return gs_json_format(doc, "%s trains %s, for which %s has no matching parameter.",
                                  SIDES[side], names_of(doc, judged->matching.unmatched[side]),
                                  SIDES[!side]);
        }
        if (left_out) {
            return gs_json_format(
                doc,
                "%s trains weights such as %s without an optimizer, or in a form that gradsan "
                "cannot read, so they are not compared.",
                SIDES[side], left_out);
        }
        int64_t steps = story->as_given[side]->steps;
        if (steps < story->as_given[!side]->steps && steps < story->sides[side].script.plan.steps &&
            !story->sides[side].record) {
            return gs_json_format(
                doc,
                "%s ends before step %lld, and %s goes on. If that is meant, add --steps %lld.",
                SIDES[side], (long long)steps, SIDES[!side], (long long)steps);
        }
        if (waiting) {
            return gs_json_format(
                doc,
                "In %s, the optimizer of %s has taken no step, so its weights are not compared. "
                "Raise --steps, or remove it if it never takes one.",
                SIDES[side], waiting);
        }
    }
    const char *clipped = gs_clipping_blocker(doc, judged);
    if (clipped || judged->gap) {
        return clipped ? clipped : of_gap(doc, story);
    }
    if (judged->unclear && judged->may_be_tie) {
        return gs_json_format(doc,
                              "In a few steps, the gradients of %s differ by up to %.3g%%. A ReLU "
                              "or a router that nearly ties "
                              "can do that. To tell, gradsan must be able to run both sides again, "
                              "as commands and in float32.",
                              gs_members_name(doc, judged->unclear->sides[0]),
                              100 * judged->unclear_error);
    }
    if (judged->unclear) {
        bool is_tiny = judged->unclear_kind == GS_UPDATE &&
                       !gs_is_low_precision(judged->precisions[GS_UPDATE]);
        return gs_json_format(
            doc,
            "The %ss of %s differ by %.3g%%, and rounding is too close to that to "
            "tell whether it is the cause.%s",
            judged->unclear_kind == GS_UPDATE ? "update" : "gradient",
            gs_members_name(doc, judged->unclear->sides[0]), 100 * judged->unclear_error,
            is_tiny ? " Raise the learning rate, or --steps if it warms up."
                    : in_float32(doc, story));
    }
    if (judged->matching.rekeyed_at != INT64_MAX) {
        return gs_json_format(doc,
                              "From step %lld on, nothing was compared. A side resumes there, from "
                              "weights that it has "
                              "changed outside its optimizer, so gradsan no longer knows them.",
                              (long long)judged->matching.rekeyed_at);
    }
    if (judged->matching.moved_zeros_differ) {
        return "Only the first step was compared. Some weights start at 0, which hides the "
               "gradients behind them, and the two sides split them too differently for gradsan to "
               "move them alike. Start them from other values.";
    }
    const gs_match *match = unjudged(judged);
    return match ? gs_json_format(doc,
                                  "The steps of %s were NaN or infinite, or were not taken. If a "
                                  "loss scale is the cause, raise --steps until it has settled.",
                                  gs_members_name(doc, match->sides[0]))
                 : NULL;
}
