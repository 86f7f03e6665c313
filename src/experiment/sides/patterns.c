#include "experiment/sides/patterns.h"

#include "experiment/sides/clipping.h"
#include "experiment/sides/draws.h"
#include "experiment/sides/settings.h"
#include "report/query.h"
#include "tensor/dtype.h"

/* A pattern must account for all but this share of a difference. */
#define LEFT_OVER 0.25
/* Fewer can be parallel by chance. */
#define MANY_ELEMENTS 32

static const char *const SIDES[] = {"A", "B"};

/* The first step at which something of one kind is wrong. */
typedef struct scene {
    gs_json_doc *doc;
    const gs_judged_sides *sides;
    gs_quantity_kind kind;
    int64_t step;
    size_t first; /* the wrong match that is nearest to the loss */
} scene;

static const gs_judged *cell_of(const scene *at, size_t match) {
    return gs_judged_at(at->sides, at->kind, at->step, match);
}

static const gs_sketched_run *run_of(const scene *at, int side) {
    return at->sides->matching.models[side].run;
}

static const char *name_of(const scene *at, const gs_match *match, int side) {
    return gs_members_name(at->doc, match->sides[side]);
}

static bool all_wrong_ones(const scene *at, bool (*holds)(const scene *, size_t)) {
    for (size_t i = at->first; i < at->sides->matching.count; i++) {
        if (gs_is_wrong(cell_of(at, i)) && !holds(at, i)) {
            return false;
        }
    }
    return true;
}

/* ---- Scales ---- */

static double scale_of(const gs_judged *cell) {
    const gradsan_stats *stats = &cell->measured.stats;
    return stats->cosine < 0 ? -stats->norm_ratio : stats->norm_ratio;
}

static bool is_scaled(const scene *at, size_t match) {
    const gs_judged *cell = cell_of(at, match);
    const gradsan_stats *stats = &cell->measured.stats;
    return isfinite(scale_of(cell)) &&
           cell->measured.unexplained <=
               fmax(LEFT_OVER * fmin(stats->distance, stats->norm), 2 * cell->floor * stats->norm);
}

/* NULL unless each wrong one is only too large or too small. */
static const char *tell_scale(const scene *at, const char *noun) {
    if (!all_wrong_ones(at, is_scaled)) {
        return NULL;
    }
    double least = INFINITY, most = -INFINITY;
    size_t wrong = 0, spared = 0;
    for (size_t i = 0; i < at->sides->matching.count; i++) {
        const gs_judged *cell = cell_of(at, i);
        if (gs_is_wrong(cell)) {
            least = fmin(least, scale_of(cell));
            most = fmax(most, scale_of(cell));
            wrong++;
        }
    }
    double middle = (least + most) / 2;
    for (size_t i = 0; i < at->sides->matching.count; i++) {
        const gs_judged *cell = cell_of(at, i);
        spared += !gs_is_wrong(cell) && cell->error < fabs(middle - 1) / 2;
    }
    const char *times = most - least <= LEFT_OVER * fabs(middle - 1)
                            ? gs_json_format(at->doc, "%.4g", middle)
                            : gs_json_format(at->doc, "%.4g to %.4g", least, most);
    if (wrong == 1) {
        return gs_json_format(at->doc, "B's %s of %s is %s times as large as A's.", noun,
                              name_of(at, at->sides->matching.matches[at->first], 0), times);
    }
    return gs_json_format(at->doc, "%s B's %ss are %s times as large as A's.",
                          spared ? "Some of" : "All of", noun, times);
}

/* ---- Gradients ---- */

static bool is_lost(const scene *at, size_t match) {
    const gradsan_stats *stats = &cell_of(at, match)->measured.stats;
    return (stats->norm == 0) != (stats->reference_norm == 0);
}

static bool is_no_worse_than_first(const scene *at, size_t match) {
    return cell_of(at, match)->error <= (1 + LEFT_OVER) * cell_of(at, at->first)->error;
}

static const char *tell_untied(const scene *at) {
    for (size_t i = at->first; i < at->sides->matching.count; i++) {
        const gs_match *match = at->sides->matching.matches[i];
        if (match->tied_to && gs_is_wrong(cell_of(at, i)) &&
            gs_measure_untied(match, at->step).error < LEFT_OVER * cell_of(at, i)->error) {
            int twice = match->sides[0].at == match->tied_to->sides[0].at;
            return gs_json_format(at->doc,
                                  "%s has one weight, %s, where %s has two: %s and %s. Their "
                                  "gradients add up to its gradient, so they are no longer tied.",
                                  SIDES[!twice], name_of(at, match, !twice), SIDES[twice],
                                  name_of(at, match->tied_to, twice), name_of(at, match, twice));
        }
    }
    return NULL;
}

static const char *tell_ranks(const scene *at, const char *noun) {
    for (size_t i = at->first; i < at->sides->matching.count; i++) {
        const gs_measured *one = &cell_of(at, i)->measured;
        int side = one->spreads[1] > one->spreads[0];
        if (gs_is_wrong(cell_of(at, i)) && one->spreads[side] > one->stats.distance / 2 &&
            one->spreads[!side] < LEFT_OVER * one->spreads[side]) {
            return gs_json_format(
                at->doc, "%s's ranks disagree: their replicas of %s get different %ss.",
                SIDES[side], name_of(at, at->sides->matching.matches[i], side), noun);
        }
    }
    return NULL;
}

/* How the two sides share out a step, which is where a loss is often weighted wrongly. */
static const char *tell_shares(const scene *at) {
    const gs_step_facts *a = &run_of(at, 0)->facts[at->step], *b = &run_of(at, 1)->facts[at->step];
    const gs_piece_step *const *steps = cell_of(at, at->first)->measured.steps;
    int clips = gs_clipping_side(at->sides, at->first);
    if (clips >= 0) {
        return gs_json_format(
            at->doc,
            " Only %s's optimizer clips them inside its step, but that does not "
            "explain all of the difference. Turn clipping off in both to see the rest.",
            SIDES[clips]);
    }
    if (steps[0] && steps[1] && !gs_agree(steps[0]->call, steps[1]->call, "optimizer")) {
        return " The optimizers are of two classes, and one may scale them inside its step.";
    }
    bool losses_agree = true;
    double apart = 0;
    for (int64_t step = at->step; step < at->sides->steps; step++) {
        apart = fmax(apart,
                     fabs(run_of(at, 1)->facts[step].loss / run_of(at, 0)->facts[step].loss - 1));
        losses_agree &= gs_losses_agree(run_of(at, 0), run_of(at, 1), step);
    }
    if (!losses_agree && run_of(at, 1)->has_batch_norm &&
        (a->passes != b->passes || a->ranks != b->ranks)) {
        return " The model has BatchNorm, which takes its statistics from each micro-batch and "
               "each rank alone.";
    }
    if (losses_agree) {
        return " The losses agree, so the difference enters in the backward pass or after it, as "
               "in clipping.";
    }
    if (a->passes != b->passes) {
        return gs_json_format(
            at->doc,
            " The number of backward passes in a step is %lld in A and %lld in B. "
            "Check that a step has the same samples on both sides, and how each pass's loss is "
            "weighted.",
            (long long)a->passes, (long long)b->passes);
    }
    if (a->ranks != b->ranks) {
        return gs_json_format(
            at->doc,
            " The number of ranks is %lld in A and %lld in B. Check that a "
            "step has the same samples on both sides, and how each rank's loss is weighted.",
            (long long)a->ranks, (long long)b->ranks);
    }
    return apart > gs_unit_roundoff(at->sides->precisions[GS_GRADIENT]) / 4
               ? " The losses differ too, so look at the forward pass and its data."
               : "";
}

static gs_pattern of_gradients(const scene *at) {
    gs_json_doc *doc = at->doc;
    const gradsan_stats *stats = &cell_of(at, at->first)->measured.stats;
    const char *first = name_of(at, at->sides->matching.matches[at->first], 0), *text = NULL;
    if (stats->nonfinite_mismatches) {
        return (gs_pattern){"non-finite-gradients",
                            gs_json_format(doc,
                                           "The gradient of %s is NaN or infinite in %s alone.",
                                           first, SIDES[stats->nan > 0])};
    }
    if ((text = tell_untied(at))) {
        return (gs_pattern){"untied-weights", text};
    }
    if ((text = tell_ranks(at, "gradient"))) {
        return (gs_pattern){"ranks-disagree", text};
    }
    if (is_lost(at, at->first)) {
        return (gs_pattern){
            "missing-gradients",
            gs_json_format(doc, "In %s, no gradient reaches %s.", SIDES[stats->norm == 0], first)};
    }
    if ((text = tell_scale(at, "gradient"))) {
        return (gs_pattern){"scaled-gradients", gs_json_format(doc, "%s%s", text, tell_shares(at))};
    }
    if (stats->count >= MANY_ELEMENTS && is_scaled(at, at->first) &&
        all_wrong_ones(at, is_no_worse_than_first)) {
        return (gs_pattern){"scaled-gradients",
                            gs_json_format(doc,
                                           "B's gradient of %s is %.4g times as large as A's, and "
                                           "those behind it differ too.%s",
                                           first, scale_of(cell_of(at, at->first)),
                                           tell_shares(at))};
    }
    text =
        gs_looks_like_other_batches(at->sides)
            ? " They are as far apart as those of two batches, so see whether both sides get the "
              "same data and labels."
            : tell_shares(at);
    return (gs_pattern){
        "other-gradients",
        gs_json_format(doc,
                       "B's gradients point in another direction than A's. Going back from the "
                       "loss, the first that differs is that of %s.%s",
                       first, text)};
}

static bool keeps_direction(const scene *at, size_t match) {
    const gs_judged *cell = cell_of(at, match);
    return is_scaled(at, match) && cell->measured.unexplained < cell->measured.stats.distance / 2 &&
           at->sides->matching.matches[match]->part == GS_PART_KEYED;
}

bool gs_are_only_scaled(const gs_judged_sides *sides) {
    scene at = {NULL, sides, GS_GRADIENT, gs_first_wrong_step(sides, GS_GRADIENT), 0};
    return at.step >= 0 && all_wrong_ones(&at, keeps_direction);
}

bool gs_looks_like_other_batches(const gs_judged_sides *sides) {
    size_t alike = 0, count = 0;
    for (size_t i = 0; gs_first_wrong_step(sides, GS_GRADIENT) == 0 && i < sides->matching.count;
         i++) {
        double apart = 0, batches = 0, ours = 0, theirs = 0;
        for (int64_t step = 0; step + 1 < sides->steps; step++) {
            const gradsan_stats *stats = &gs_judged_at(sides, GS_GRADIENT, step, i)->measured.stats;
            apart = hypot(apart, stats->distance);
            ours = hypot(ours, stats->reference_norm);
            theirs = hypot(theirs, stats->norm);
            batches =
                hypot(batches, gs_measure_next_batch(sides->matching.matches[i], step).distance);
        }
        count += batches > 0;
        alike += fabs(log(apart / batches)) < log(1.3) && fabs(log(theirs / ours)) < log(1.3);
    }
    return count && 4 * alike >= 3 * count;
}

/* ---- Updates ---- */

static bool is_cut_otherwise(const scene *at, size_t match) {
    return gs_is_cut_otherwise(at->sides->matching.matches[match]);
}

static gs_pattern of_updates(const scene *at) {
    gs_json_doc *doc = at->doc;
    const gs_piece_step *const *steps = cell_of(at, at->first)->measured.steps;
    const char *first = name_of(at, at->sides->matching.matches[at->first], 0), *text = NULL;
    if (!steps[0] || !steps[1]) {
        return (gs_pattern){"other-updates",
                            gs_json_format(doc, "In %s, no optimizer updates %s at this step.",
                                           SIDES[!steps[1]], first)};
    }
    const gs_judged *cell = cell_of(at, at->first);
    if (cell->quirk == GS_QUIRK_ROUNDED_AWAY) {
        int narrow =
            gs_is_low_precision(at->sides->matching.matches[at->first]->sides[1].at[0]->dtype);
        return (gs_pattern){
            "updates-rounded-away",
            gs_json_format(doc,
                           "%s keeps its weights in half precision, where rounding takes most of "
                           "an update that is this small. Keep master copies in float32.",
                           SIDES[narrow])};
    }
    if (cell->quirk == GS_QUIRK_SKIPPED_ONCE) {
        int skips = cell->measured.is_absent[1];
        return (gs_pattern){
            "zero-for-no-gradient",
            gs_json_format(doc,
                           "In %s a gradient of %s is None, or lacks some rows, so the optimizer "
                           "skips that. In %s it is 0, so momentum and weight decay still move it.",
                           SIDES[skips], first, SIDES[!skips])};
    }
    bool is_fresh = gs_json_get_bool(steps[1]->call, "is_fresh", false);
    bool is_same_class = gs_agree(steps[0]->call, steps[1]->call, "optimizer");
    if (at->step && is_same_class &&
        is_fresh != gs_json_get_bool(steps[0]->call, "is_fresh", false)) {
        return (gs_pattern){
            "lost-optimizer-state",
            gs_json_format(doc,
                           "%s's optimizer starts afresh here: it has no state, "
                           "while %s's has. If it resumes, its state was not loaded.",
                           SIDES[is_fresh], SIDES[!is_fresh])};
    }
    text = gs_tell_settings(doc, steps[0]->settings, steps[1]->settings);
    if (!is_same_class) {
        return (gs_pattern){"other-optimizer",
                            gs_json_format(doc, "A updates %s with %s, and B with %s%s%s.", first,
                                           gs_json_get_string(steps[0]->call, "optimizer", "?"),
                                           gs_json_get_string(steps[1]->call, "optimizer", "?"),
                                           text ? ", and " : "", text ? text : "")};
    }
    if (text) {
        return (gs_pattern){"other-settings", gs_json_format(doc, "For %s, %s.", first, text)};
    }
    const bool *is_edited = at->sides->matching.matches[at->first]->is_edited;
    if (is_edited[0] != is_edited[1]) {
        return (gs_pattern){
            "other-updates",
            gs_json_format(doc, "Only %s changes %s between two steps, outside its optimizer.",
                           SIDES[is_edited[1]], first)};
    }
    if ((text = tell_ranks(at, "update"))) {
        return (gs_pattern){"ranks-disagree", text};
    }
    if (all_wrong_ones(at, is_cut_otherwise)) {
        return (gs_pattern){"update-depends-on-layout",
                            "Each wrong update is of a weight that the two sides fuse, split or "
                            "shard in different ways. So the optimizer treats a tensor as a whole, "
                            "as Muon, LAMB and Adafactor do."};
    }
    if ((text = tell_scale(at, "update"))) {
        return (gs_pattern){"scaled-updates", text};
    }
    return (gs_pattern){"other-updates", "From the same gradients and settings, the two optimizers "
                                         "make different updates."};
}

gs_pattern gs_pattern_of(gs_json_doc *doc, const gs_judged_sides *sides, gs_quantity_kind kind) {
    scene at = {doc, sides, kind, gs_first_wrong_step(sides, kind), 0};
    while (!gs_is_wrong(cell_of(&at, at.first))) {
        at.first++;
    }
    if (kind == GS_GRADIENT) {
        return of_gradients(&at);
    }
    gs_pattern pattern = of_updates(&at);
    if (gs_first_wrong_step(sides, GS_GRADIENT) < 0 && !sides->gap) {
        pattern.message = gs_json_format(doc, "Only the update differs. %s", pattern.message);
    }
    return pattern;
}
