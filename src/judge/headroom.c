#include "judge/headroom.h"

#include <math.h>

#include "tensor/dtype.h"

#define RUINOUS_ERROR 0.05
#define VISIBLE_ERROR 0.005
#define REACHABLE_MAGNITUDE 1000.0 /* logits are known to drift this far */
#define MASK_BELOW (-9000.0)       /* attention masks are -1e4 or lower, before their own rounding */

void gs_measure_exposure(gradsan_dtype dtype, const double *sample, size_t count, bool exponential,
                         gs_exposure *exposure) {
    double used = 0;
    double mean = 0;
    double deviations = 0;
    double spacings = 0;
    for (size_t i = 0; i < count; i++) {
        double value = sample[i];
        if (!isfinite(value) || value < MASK_BELOW) {
            continue;
        }
        double change = value - mean;
        used++;
        mean += change / used;
        deviations += change * (value - mean);
        int exponent = 0;
        (void)frexp(value, &exponent);
        double spacing = value == 0 ? 0 : ldexp(gs_unit_roundoff(dtype), exponent);
        spacings += spacing * spacing;
    }
    *exposure = (gs_exposure){0};
    if (used > 0) {
        exposure->magnitude = sqrt(mean * mean + deviations / used);
        exposure->noise = sqrt(spacings / used / 12); /* uniform over one spacing */
        double scale = exponential ? 1.0 : fmax(sqrt(deviations / used), exposure->noise);
        exposure->risk = scale > 0 ? exposure->noise / scale : 0;
    }
}

double gs_ruinous_magnitude(gradsan_dtype dtype, const gs_exposure *exposure, double error) {
    double noise_per_magnitude = GS_TYPICAL_ROUNDING * gs_unit_roundoff(dtype);
    return error > 0 ? exposure->noise * (RUINOUS_ERROR / error) / noise_per_magnitude : INFINITY;
}

bool gs_headroom_is_short(double error, double ruinous_magnitude) {
    return error >= VISIBLE_ERROR || ruinous_magnitude <= REACHABLE_MAGNITUDE;
}
