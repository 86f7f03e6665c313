/* How large a value may grow before split rounding of it ruins the gradients.
 *
 * The gradients' error is proportional to the value's rounding error, and that to its magnitude. So
 * the error that the split causes now, measured by replay, says where it will reach 5%. */
#ifndef GS_JUDGE_HEADROOM_H
#define GS_JUDGE_HEADROOM_H

#include "gradsan.h"

typedef struct gs_exposure {
    double magnitude; /* the root mean square of the sample */
    double noise;     /* the root mean square error of rounding such values */
    double risk;      /* the noise in the units that the statistic is sensitive to; for ranking */
} gs_exposure;

/* From a sample of the elements that decide the statistic. An `exponential` statistic feels the
 * noise itself; any other feels it relative to the sample's spread. Elements that are not finite, or
 * are so negative that they must be a mask, are left out. */
void gs_measure_exposure(gradsan_dtype dtype, const double *sample, size_t count, bool exponential,
                         gs_exposure *exposure);

/* Infinite if `error`, the gradients' relative error now, is 0. */
double gs_ruinous_magnitude(gradsan_dtype dtype, const gs_exposure *exposure, double error);

/* Whether that is worth a line in the terminal. */
bool gs_headroom_is_short(double error, double ruinous_magnitude);

#endif
