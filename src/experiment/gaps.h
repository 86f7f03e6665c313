/* What the events that could not be compared mean for the verdict. */
#ifndef GS_EXPERIMENT_GAPS_H
#define GS_EXPERIMENT_GAPS_H

#include "experiment/compare.h"

typedef struct gs_gaps {
    bool blocks_pass;
    bool is_misaligned; /* The reason is that the two sides drew other random numbers. */
    char sentence[480]; /* on why, and what to do; empty if all was compared */
} gs_gaps;

/* For a comparer that has judged all. `against` names the reference, as in a report.
 *
 * Where the steps drift, a later one that cannot be compared is only left out. A pass is ruled out
 * if that happens before an optimizer's gradients have been compared once, or if the sides take
 * other steps. With `needs_power`, it also is if no gradient is compared at all. */
void gs_find_gaps(const gs_comparer *comparer, const gs_comparer_plan *plan,
                  const gs_difference *difference, const char *against, gs_gaps *gaps);

#endif
