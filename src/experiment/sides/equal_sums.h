/* Finds the weights of one side that together are some weights of the other, as when q, k and v are
 * fused. Fingerprints add up, so such a set is a linear dependence, which elimination finds. */
#ifndef GS_EXPERIMENT_SIDES_EQUAL_SUMS_H
#define GS_EXPERIMENT_SIDES_EQUAL_SUMS_H

#include "experiment/experiment.h"
#include "stats/keyed.h"

typedef struct gs_summand {
    const gs_sketch *fingerprint;
    int side;   /* 0 or 1 */
    size_t set; /* the result: a number from 1 that the members of a set share, or 0 */
} gs_summand;

/* Returns the number of sets. The weights 0 and 1 do not count. The members of a set must be near
 * each other in the list: it holds at most as many undecided ones as there are buckets. */
size_t gs_find_equal_sums(gs_experiment *experiment, gs_summand *summands, size_t count);

#endif
