/* An optimizer that clips inside its step clips the seeded gradients, after the real ones have been
 * sketched. A script that clips before the step does the reverse. So two sides that train alike can
 * differ in both kinds, and two that do not can agree. */
#ifndef GS_EXPERIMENT_SIDES_CLIPPING_H
#define GS_EXPERIMENT_SIDES_CLIPPING_H

#include "experiment/sides/cells.h"

/* The side whose optimizer alone clips that match, or -1. */
int gs_clipping_side(const gs_judged_sides *sides, size_t match);

/* Whether something of that kind is wrong, and such clipping can account for all of it. */
bool gs_clipping_explains(gs_json_doc *doc, const gs_judged_sides *sides, gs_quantity_kind kind);

/* Why it rules out a pass, or NULL. */
const char *gs_clipping_blocker(gs_json_doc *doc, const gs_judged_sides *sides);

#endif
