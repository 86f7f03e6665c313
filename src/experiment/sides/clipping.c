#include "experiment/sides/clipping.h"

#include "experiment/sides/settings.h"
#include "report/query.h"
#include "tensor/dtype.h"

/* How far gradients may be from one direction and one factor, as shares. */
#define ASIDE_IN_FLOAT32 0.01
#define ASIDE 0.25

static const char *const SIDES[] = {"A", "B"};

/* By then most is known. It may be NULL. */
static const gs_json *last_call(const gs_judged_sides *sides, size_t match, int side) {
    for (int64_t step = sides->steps - 1; step >= 0; step--) {
        const gs_piece_step *own =
            gs_judged_at(sides, GS_UPDATE, step, match)->measured.steps[side];
        if (own) {
            return own->call;
        }
    }
    return NULL;
}

/* NaN if it does not clip. */
static double limit_of(const gs_judged_sides *sides, size_t match, int side) {
    return gs_figure(last_call(sides, match, side), "clip");
}

int gs_clipping_side(const gs_judged_sides *sides, size_t match) {
    bool a = !isnan(limit_of(sides, match, 0)), b = !isnan(limit_of(sides, match, 1));
    return a == b ? -1 : b;
}

/* Whether the clipping side's gradients of that step are the other's, times one factor above 1. */
static bool are_unclipped(const gs_judged_sides *sides, int64_t step) {
    double aside = gs_is_low_precision(sides->precisions[GS_GRADIENT]) ? ASIDE : ASIDE_IN_FLOAT32;
    double least = INFINITY, most = 0;
    bool any_is_wrong = false;
    for (size_t i = 0; i < sides->matching.count; i++) {
        const gs_judged *cell = gs_judged_at(sides, GS_GRADIENT, step, i);
        const gradsan_stats *stats = &cell->measured.stats;
        int side = gs_clipping_side(sides, i);
        double factor = side ? stats->norm_ratio : 1 / stats->norm_ratio;
        if (gs_is_wrong(cell) &&
            !(side >= 0 && stats->cosine > 0 && factor > 1 &&
              cell->measured.unexplained <= fmax(aside, 2 * cell->floor) * stats->norm)) {
            return false;
        }
        if (side >= 0 && (gs_is_wrong(cell) || cell->error < aside)) {
            least = fmin(least, factor);
            most = fmax(most, factor);
        }
        any_is_wrong |= gs_is_wrong(cell);
    }
    return !any_is_wrong || most <= (1 + ASIDE) * least;
}

static bool is_fresh(const gs_judged_sides *sides, int64_t step, size_t match, int side) {
    const gs_piece_step *own = gs_judged_at(sides, GS_UPDATE, step, match)->measured.steps[side];
    return !own || gs_json_get_bool(own->call, "is_fresh", false);
}

static bool has_lost_state(const gs_judged_sides *sides, int64_t step, size_t match) {
    int side = is_fresh(sides, step, match, 1);
    return step && is_fresh(sides, step, match, 0) != side &&
           !is_fresh(sides, step - 1, match, side);
}

/* Momentum and weight decay leave no simple law for what clipping does to an update. */
static bool have_no_other_cause(gs_json_doc *doc, const gs_judged_sides *sides, int64_t step) {
    for (size_t i = 0; i < sides->matching.count; i++) {
        const gs_judged *cell = gs_judged_at(sides, GS_UPDATE, step, i);
        const gs_piece_step *const *steps = cell->measured.steps;
        if (gs_is_wrong(cell) && (gs_clipping_side(sides, i) < 0 || !steps[0] || !steps[1] ||
                                  gs_tell_settings(doc, steps[0]->settings, steps[1]->settings) ||
                                  has_lost_state(sides, step, i))) {
            return false;
        }
    }
    return true;
}

bool gs_clipping_explains(gs_json_doc *doc, const gs_judged_sides *sides, gs_quantity_kind kind) {
    bool explains = gs_first_wrong_step(sides, kind) >= 0;
    for (int64_t step = 0; explains && step < sides->steps; step++) {
        explains = kind == GS_GRADIENT ? are_unclipped(sides, step)
                                       : have_no_other_cause(doc, sides, step);
    }
    return explains;
}

const char *gs_clipping_blocker(gs_json_doc *doc, const gs_judged_sides *sides) {
    for (size_t i = 0; i < sides->matching.count; i++) {
        int side = gs_clipping_side(sides, i);
        if (side >= 0) {
            return gs_json_format(
                doc,
                "%s's optimizer clips the gradients inside its step, or has a limit for that among "
                "its settings, and %s's does not. gradsan cannot tell whether the two train alike. "
                "Turn clipping off in both, or clip in the same place.",
                SIDES[side], SIDES[!side]);
        }
        double a = limit_of(sides, i, 0), b = limit_of(sides, i, 1);
        if (a > 0 && b > 0 && fabs(a - b) > 1e-6 * a) {
            return gs_json_format(doc,
                                  "A's optimizer clips the gradients to %.4g inside its step, and "
                                  "B's to %.4g. Give both the same limit.",
                                  a, b);
        }
        const char *ours = gs_json_get_string(last_call(sides, i, 0), "clip_by", NULL);
        const char *theirs = gs_json_get_string(last_call(sides, i, 1), "clip_by", NULL);
        if (ours && theirs && strcmp(ours, theirs) != 0) {
            return gs_json_format(doc,
                                  "A's optimizer clips the gradients by %s inside its step, and "
                                  "B's by %s. Clip both in the same way.",
                                  ours, theirs);
        }
    }
    return NULL;
}
