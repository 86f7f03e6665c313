/* Which distance from eager mode a reproducer tests, and against what limit.
 *
 * A distance shows a fault only if rounding cannot move it as far. With split rounding a gradient
 * as a whole is often that sensitive, but its sum along the normalised dimension is not: every
 * consistent rounding gives the same sum. So sums are candidates too. */
#ifndef GS_JUDGE_MEASURE_H
#define GS_JUDGE_MEASURE_H

#include "gradsan.h"

typedef struct gs_measure {
    double error, floor; /* of the compiled run; and the most that rounding moved it */
    int32_t summed;      /* the number of dimensions that it sums over */
    bool of_gradient;
} gs_measure;

/* The index of the measure that sets the error furthest apart from its floor, or -1 if none does
 * clearly. To `insist` is to take the best plain one that there is, which rounding could explain.
 */
int32_t gs_choose_measure(const gs_measure *measures, int32_t count, bool insist, double *limit);

#endif
