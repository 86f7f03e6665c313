/* Judges side B's gradients and updates against side A's, with the comparer of
 * experiment/compare.h.
 *
 * The floor is one more run of the side that rounds more, from weights that are moved by a
 * rounding. The weights move after its first step. Since they are held still, its steps are samples
 * of one thing, and the widest serves for all. */
#ifndef GS_EXPERIMENT_SIDES_JUDGE_H
#define GS_EXPERIMENT_SIDES_JUDGE_H

#include "experiment/sides/cells.h"

/* Gives a run of one side, which it names, from weights that are moved by a rounding of that
 * precision; or NULL. A `wide` move is a hundred times as far. */
typedef const gs_sketched_run *gs_floor_source_of(void *context, gradsan_dtype precision, bool wide,
                                                  int *side);

gs_judged_sides gs_judge_sides(gs_experiment *experiment, const gs_sketched_run *a,
                               const gs_sketched_run *b, gs_floor_source_of *floor_run,
                               void *context);

/* Whether some parameter is on both sides, with other starting weights. */
bool gs_start_otherwise(const gs_matching *matching);

#endif
