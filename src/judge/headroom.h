/* How large a value may grow before split rounding of it ruins the gradients.
 *
 * The caller measures the gradients' error twice, each time with noise of a chosen size added to
 * the value that the statistics see. A power law through the two probes gives the rest. */
#ifndef GS_JUDGE_HEADROOM_H
#define GS_JUDGE_HEADROOM_H

#include "gradsan.h"

typedef struct gs_probe {
    double noise; /* its root mean square */
    double error; /* of the worst gradient, relative */
} gs_probe;

typedef struct gs_headroom {
    double error;                  /* now */
    double magnitude_at_5_percent; /* infinite if the gradients do not depend on the noise */
    bool notable;
} gs_headroom;

/* The root mean square error of rounding values of this magnitude. */
double gs_rounding_noise(gradsan_dtype dtype, double magnitude);

/* The noise for the second probe: where the first predicts an error of 5%. */
double gs_second_probe(const gs_probe *first);

void gs_estimate_headroom(gradsan_dtype dtype, double magnitude, const gs_probe probes[2],
                          gs_headroom *headroom);

#endif
