/* What shows only over all steps: a wrong scale, a difference a little above its floor, and updates
 * that are rounded away. */
#ifndef GS_EXPERIMENT_SIDES_TRENDS_H
#define GS_EXPERIMENT_SIDES_TRENDS_H

#include "experiment/sides/floors.h"

/* For cells that have each been judged. Either of `floors` may be NULL. */
void gs_judge_trends(gs_judged_sides *result, const gs_floor *const floors[GS_KINDS]);

#endif
