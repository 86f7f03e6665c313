/* Finite differences as the reference for a hand-written backward pass.
 *
 * A sample is one direction v of an input and one tangent g. The forward pass gives the slope of
 * <g, y> along v, and the backward pass claims one. Each sample is taken at several steps, the
 * rungs of a ladder. Small steps drown in rounding and large ones bend with the function, so the
 * floor comes from how far neighbouring rungs disagree. A claim is as wrong as its best rung says.
 */
#ifndef GS_JUDGE_SLOPES_H
#define GS_JUDGE_SLOPES_H

#include "judge/comparison.h"

enum { GS_SLOPE_RUNGS = 6, GS_FIRST_RUNG = 2 };

/* The step of a rung, as a share of each element, for a run in that dtype. They rise. */
double gs_slope_step(gradsan_dtype dtype, int32_t rung);

/* The slopes are scaled so that their root mean square estimates the gradient's norm. */
typedef struct gs_slopes {
    const double *measured, *claimed; /* `samples` for each rung in turn; NaN if it was not taken */
    int32_t samples;
    gradsan_dtype dtype, precision; /* of these runs, and of the kernel as it is used */
    double least_floor;             /* absolute */
} gs_slopes;

enum { GS_SLOPES_SETTLED = -1, GS_SLOPES_SUSPECT = -2 };

/* The rung to take next. Or SETTLED, if the claims hold as far as any rung can tell. Or SUSPECT, if
 * the ladder is used up and they do not: more directions are then worth their cost. */
int32_t gs_slopes_next(const gs_slopes *slopes);

/* Gives the tensor, which has `count` elements, its error and its floor. */
void gs_slopes_offer(const gs_slopes *slopes, gs_comparison *comparison, int32_t tensor,
                     int64_t count);

/* Whether the claims are the measured slopes times one factor, as no surrogate's are. */
bool gs_slopes_are_a_multiple(const gs_slopes *slopes);

/* What a small and a large step do to the outputs: the norm of each slope, and how many moved. */
typedef struct gs_response {
    double small_norm, large_norm, small_moved, large_moved;
} gs_response;

/* Whether the function is a staircase, or flat: most of its change is in jumps. */
bool gs_is_piecewise_constant(const gs_response *response);

/* What rounding in `dtype` leaves of a gradient that is truly 0, as a norm, where the largest
 * gradient beside it has this root mean square. */
double gs_cancellation_floor(gradsan_dtype dtype, double peer_scale, int64_t count);

/* The floor between two runs of a kernel. `moved` is what inputs that are moved by a rounding do to
 * its result. That is no excuse if a mere repeat does as much. */
double gs_kernel_floor(double moved, double repeated);

#endif
