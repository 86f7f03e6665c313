/* What the wrong gradients, or the wrong updates, have in common. */
#ifndef GS_EXPERIMENT_SIDES_PATTERNS_H
#define GS_EXPERIMENT_SIDES_PATTERNS_H

#include "experiment/sides/judge.h"

typedef struct gs_pattern {
    const char *mechanism, *message;
} gs_pattern;

/* For a kind of which something is wrong. It describes the first such step. */
gs_pattern gs_pattern_of(gs_json_doc *doc, const gs_judged_sides *sides, gs_quantity_kind kind);

/* Whether some gradients are wrong, and only by their size. Other random draws cannot do that. */
bool gs_are_only_scaled(const gs_judged_sides *sides);

/* Whether, from the first step on, the gradients are as far apart as those of two batches. */
bool gs_looks_like_other_batches(const gs_judged_sides *sides);

#endif
