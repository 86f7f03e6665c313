/* Judges side B's gradients and updates against side A's, with the comparer of
 * experiment/compare.h.
 *
 * The floor is one more run of the side that rounds more, from weights that are moved by a
 * rounding. The weights move after its first step. Since they are held still, its steps are samples
 * of one thing, and the widest serves for all. */
#ifndef GS_EXPERIMENT_SIDES_JUDGE_H
#define GS_EXPERIMENT_SIDES_JUDGE_H

#include "experiment/compare.h"
#include "experiment/sides/measure.h"

/* Why an update is a warning, although it lies within its floor. */
typedef enum gs_update_quirk {
    GS_QUIRK_NONE,
    GS_QUIRK_SKIPPED_ONCE, /* Only one side's optimizer skips the weight. */
    GS_QUIRK_ROUNDED_AWAY  /* Only one side's weights are too narrow for it. */
} gs_update_quirk;

/* One match at one step. */
typedef struct gs_judged {
    gs_measured measured;
    gradsan_verdict verdict; /* inconclusive if it was not judged */
    gs_update_quirk quirk;
    double error, floor; /* relative; the floor is NaN if none was needed */
} gs_judged;

typedef struct gs_judged_sides {
    gs_matching matching;
    int64_t steps;
    gradsan_dtype precisions[GS_KINDS];
    gs_judged *cells[GS_KINDS]; /* see gs_judged_at; NULL if the starting weights differ */
    gs_gap gap;                 /* of the first step that could not be judged */
    int64_t gap_step;
    /* The first match whose difference is no finding, and yet may be more than noise; or NULL. */
    const gs_match *unclear;
    gs_quantity_kind unclear_kind;
    double unclear_error;
    bool may_be_tie;
    bool wants_float32; /* since half precision may hide something */
} gs_judged_sides;

/* Gives a run of one side, which it names, from weights that are moved by a rounding of that
 * precision; or NULL. A `wide` move is a hundred times as far. */
typedef const gs_sketched_run *gs_floor_source_of(void *context, gradsan_dtype precision, bool wide,
                                                  int *side);

gs_judged_sides gs_judge_sides(gs_experiment *experiment, const gs_sketched_run *a,
                               const gs_sketched_run *b, gs_floor_source_of *floor_run,
                               void *context);

gs_judged *gs_judged_at(const gs_judged_sides *self, gs_quantity_kind kind, int64_t step,
                        size_t match);

bool gs_is_wrong(const gs_judged *cell);

/* The first step at which something of that kind is wrong, or -1. */
int64_t gs_first_wrong_step(const gs_judged_sides *self, gs_quantity_kind kind);

/* Whether some parameter is on both sides, with other starting weights. */
bool gs_start_otherwise(const gs_matching *matching);

#endif
