/* The result of judging two sides: a cell for each match at each step. */
#ifndef GS_EXPERIMENT_SIDES_CELLS_H
#define GS_EXPERIMENT_SIDES_CELLS_H

#include "experiment/compare.h"
#include "experiment/sides/measure.h"

/* Healthy pairs stay near one floor. From this many on, a difference that is no finding is unclear.
 */
#define GS_UNCLEAR_FLOORS 1.5
/* Noise of this size could hide an error of 25%, given that a sketch only estimates it. */
#define GS_HIDING_ERROR 0.2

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

gs_judged *gs_judged_at(const gs_judged_sides *self, gs_quantity_kind kind, int64_t step,
                        size_t match);

bool gs_is_wrong(const gs_judged *cell);

/* The first step at which something of that kind is wrong, or -1. */
int64_t gs_first_wrong_step(const gs_judged_sides *self, gs_quantity_kind kind);

/* Unless another match already is. */
void gs_mark_unclear(gs_judged_sides *result, gs_quantity_kind kind, size_t match, double error);

#endif
