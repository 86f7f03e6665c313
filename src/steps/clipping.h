/* What clipping does to a gradient. */
#ifndef GS_STEPS_CLIPPING_H
#define GS_STEPS_CLIPPING_H

#include "steps/rules.h"

/* Gradients of this `size`, a norm or a largest element, were clipped to `limit` while they carried
 * `scale`. Returns the share of the meant gradient that was left, or 1 if there is no fault:
 * nothing was cut, the step overflowed, or the limit may follow the scale. */
double gs_share_left_by_clipping(double size, double limit, double scale);

/* The fact of that, for these tensors. */
char *gs_clipping_violation(double size, double limit, double scale, int64_t step, const char *site,
                            const char *tensors, gradsan_error *error);

/* Whether a gradient is an earlier one, clipped by norm or by value; or unscaled, or left as it
 * was. Each is given as `count` numbers of that dtype: a few elements, and then its norm. */
bool gs_is_clipped(const double *now, const double *before, size_t count, gradsan_dtype dtype);

#endif
