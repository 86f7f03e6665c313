/* An optimizer's step against its plain path, on a sample of one weight or of one piece of state.
 *
 * A step is often only a few roundings of its weight, so the floor is taken element by element:
 * the error is what lies beyond the reach of rounding. */
#ifndef GS_OPERATORS_UPDATE_H
#define GS_OPERATORS_UPDATE_H

#include "gradsan.h"

/* The Python package mirrors this. */
typedef struct gs_update {
    gradsan_stats stats; /* of the change against the exact change */
    double size;         /* the sum of the exact change's magnitudes */
    double lost;         /* the part of that sum at elements which rounding has left as they were */
} gs_update;

/* `values` holds four rows of `count`: before the step, after it, after the plain step in float64,
 * and after the plain step in `dtype`. */
void gs_judge_update(const double *values, size_t count, gradsan_dtype dtype, gs_update *update);

/* Whether weights that lose so much of an update of that size deserve a warning. */
bool gs_loses_much(double lost, double size);

#endif
