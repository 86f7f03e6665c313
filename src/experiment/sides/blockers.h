/* Why two sides cannot be compared, or cannot pass, in sentences. */
#ifndef GS_EXPERIMENT_SIDES_BLOCKERS_H
#define GS_EXPERIMENT_SIDES_BLOCKERS_H

#include "experiment/sides/judge.h"
#include "experiment/sides/side.h"

/* How a comparison went. */
typedef struct gs_comparison_story {
    const gs_side *sides;
    const gs_sketched_run *as_given[GS_SIDES];
    const gs_judged_sides *judged; /* in the end, under these rewrites */
    gs_rewrites rewrites;
    gradsan_dtype half;     /* that was too noisy, if float32 was tried */
    bool agrees_in_float32; /* although a warning in that half stands */
    /* Why a rewrite that was wanted could not be used, or NULL. */
    const char *dropout_obstacle, *float32_obstacle;
} gs_comparison_story;

/* Why a difference of the gradients would mean nothing; or NULL. */
const char *gs_incomparable(gs_json_doc *doc, const gs_comparison_story *story);

/* Why, if nothing is found, that is no pass; or NULL. */
const char *gs_comparison_blocker(gs_json_doc *doc, const gs_comparison_story *story);

#endif
