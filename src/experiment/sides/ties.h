/* A ReLU, a maximum or a router that nearly ties may flip on one side alone. That is rounding, but
 * so rare that the floor's one run may not show it. */
#ifndef GS_EXPERIMENT_SIDES_TIES_H
#define GS_EXPERIMENT_SIDES_TIES_H

#include "experiment/sides/judge.h"

/* Whether the wrong gradients look as ties make them: each is wrong in at most half of the steps,
 * and no step has most of them far off. */
bool gs_is_sporadic(const gs_judged_sides *self);

/* `again` has judged both sides from nudged weights, where other values tie. A gradient that passes
 * there at the same step takes that result. False if the two are not of the same parameters, or if
 * no nudge has lasted. */
bool gs_keep_what_recurs(gs_judged_sides *self, const gs_judged_sides *again);

/* Where no further run can tell, the wrong gradients are unclear. */
void gs_doubt_gradients(gs_judged_sides *self);

#endif
