/* How large a value may grow before split rounding of it ruins the gradients.
 *
 * The caller measures the gradients' error three times by replay: with the statistics as they were
 * saved, and twice with statistics of the value plus noise, as a larger magnitude would bring. */
#ifndef GS_JUDGE_HEADROOM_H
#define GS_JUDGE_HEADROOM_H

#include "gradsan.h"

typedef struct gs_exposure {
    double magnitude;   /* the root mean square of the sample */
    double noise;       /* the root mean square error of rounding such values */
    double first_probe; /* noise that this kind of statistic begins to feel */
} gs_exposure;

typedef struct gs_probe {
    double noise; /* its root mean square */
    double error; /* of the worst gradient, relative */
} gs_probe;

/* From a sample of the elements that decide the statistic. An `exponential` statistic feels the
 * noise itself; any other feels it relative to the sample's spread. Elements that are not finite,
 * or are so negative that they must be a mask, are left out. */
void gs_measure_exposure(gradsan_dtype dtype, const double *sample, size_t count, bool exponential,
                         gs_exposure *exposure);

/* The noise for the second probe. */
double gs_second_probe(const gs_probe *first);

/* The magnitude at which the error reaches 5%, given the `error` now and the two probes. Infinite
 * if the gradients do not depend on the noise. */
double gs_ruinous_magnitude(gradsan_dtype dtype, const gs_exposure *exposure, double error,
                            const gs_probe probes[2]);

/* The error that a split causes now, without a replay. `latest` is the distance between its saved
 * and its derived statistics at the last replay, with the error then; `gap` is that distance now.
 * NaN if there was no replay, or if the error is near enough to matter and must be measured. */
double gs_estimate_error(const gs_probe *latest, double gap);

/* Whether that is worth a line in the terminal. */
bool gs_headroom_is_short(double error, double ruinous_magnitude);

/* A hazard's {magnitude, magnitude_at_5_percent, notable}, from the same arguments as
 * gs_ruinous_magnitude. The caller frees it. NULL on failure. */
char *gs_headroom_json(gradsan_dtype dtype, const gs_exposure *exposure, double error_now,
                       const gs_probe probes[2], gradsan_error *error);

#endif
