#include "judge/headroom.h"

#include <math.h>

#include "tensor/dtype.h"

#define RUINOUS_ERROR 0.05

/* Worth a line in the terminal: an error that shows already, or a ruinous magnitude that logits are
 * known to drift to. */
#define VISIBLE_ERROR 0.005
#define REACHABLE_MAGNITUDE 1000.0

/* Beyond this factor from the first probe, nothing is linear any more. */
#define PROBE_REACH 16.0

double gs_rounding_noise(gradsan_dtype dtype, double magnitude) {
    return GS_TYPICAL_ROUNDING * gs_unit_roundoff(dtype) * magnitude;
}

double gs_second_probe(const gs_probe *first) {
    double factor = first->error > 0 ? RUINOUS_ERROR / first->error : PROBE_REACH;
    return first->noise * fmin(fmax(factor, 1 / PROBE_REACH), PROBE_REACH);
}

/* The error grows linearly in the noise, or quadratically where a variance absorbs it. */
static double exponent_of(const gs_probe probes[2]) {
    double exponent =
        log(probes[1].error / probes[0].error) / log(probes[1].noise / probes[0].noise);
    return isfinite(exponent) ? fmin(fmax(exponent, 1.0), 2.0) : 1.0;
}

void gs_estimate_headroom(gradsan_dtype dtype, double magnitude, const gs_probe probes[2],
                          gs_headroom *headroom) {
    double exponent = exponent_of(probes);
    double noise = gs_rounding_noise(dtype, magnitude);
    const gs_probe *gentle = &probes[probes[1].noise < probes[0].noise];
    double ratio = gentle->noise > 0 ? noise / gentle->noise : 0;
    headroom->error = gentle->error * (ratio > 1 ? pow(ratio, exponent) : ratio);
    headroom->magnitude_at_5_percent = INFINITY;
    if (probes[1].error > 0) {
        double ruinous = probes[1].noise * pow(RUINOUS_ERROR / probes[1].error, 1 / exponent);
        headroom->magnitude_at_5_percent = ruinous / gs_rounding_noise(dtype, 1.0);
    }
    headroom->notable =
        headroom->error >= VISIBLE_ERROR || headroom->magnitude_at_5_percent <= REACHABLE_MAGNITUDE;
}
