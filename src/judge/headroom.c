#include "judge/headroom.h"

#include <math.h>

#include "judge/wording.h"
#include "tensor/dtype.h"

#define RUINOUS_ERROR 0.05
#define VISIBLE_ERROR 0.005
#define REACHABLE_MAGNITUDE 1000.0 /* logits are known to drift this far */
#define MASK_BELOW (-9000.0) /* attention masks are -1e4 or lower, before their own rounding */

#define FELT_BY_EXPONENTIAL 0.25
#define FELT_BY_VARIANCE 0.15 /* of the spread */
#define PROBE_REACH 8.0
#define OBSERVED_MARGIN 2.0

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
        exposure->first_probe =
            exponential ? FELT_BY_EXPONENTIAL : FELT_BY_VARIANCE * sqrt(deviations / used);
    }
}

/* The error is linear in the noise, or quadratic where many elements average the linear part away.
 */
static double noise_at_ruin(const gs_probe *probe, double exponent) {
    return probe->error > 0 ? probe->noise * pow(RUINOUS_ERROR / probe->error, 1 / exponent)
                            : INFINITY;
}

double gs_second_probe(const gs_probe *first) {
    double aim = noise_at_ruin(first, 1.5);
    return fmin(fmax(aim, first->noise / PROBE_REACH), first->noise * PROBE_REACH);
}

double gs_ruinous_magnitude(gradsan_dtype dtype, const gs_exposure *exposure, double error,
                            const gs_probe probes[2]) {
    double slope = log(probes[1].error / probes[0].error) / log(probes[1].noise / probes[0].noise);
    double simulated = noise_at_ruin(&probes[1], isfinite(slope) ? fmin(fmax(slope, 1), 2) : 1);
    /* The probes assume that all statistics see the same numbers. A kernel that splits even those
     * is more sensitive, which shows in the error now. That is a noisy figure, hence the margin. */
    gs_probe now = {exposure->noise, error};
    bool telling = error < RUINOUS_ERROR && now.noise > 0;
    double observed = telling ? OBSERVED_MARGIN * noise_at_ruin(&now, 1) : INFINITY;
    return fmin(simulated, observed) / (GS_TYPICAL_ROUNDING * gs_unit_roundoff(dtype));
}

double gs_estimate_error(const gs_probe *latest, double gap) {
    double growth = gap / latest->noise;
    double estimate = gap > 0 ? latest->error * growth * fmax(growth, 1) : 0;
    return estimate < VISIBLE_ERROR / 2 ? estimate : NAN;
}

bool gs_headroom_is_short(double error, double ruinous_magnitude) {
    return error >= VISIBLE_ERROR || ruinous_magnitude <= REACHABLE_MAGNITUDE;
}

char *gs_headroom_json(gradsan_dtype dtype, const gs_exposure *exposure, double error_now,
                       const gs_probe probes[2], gradsan_error *error) {
    double ruinous = gs_ruinous_magnitude(dtype, exposure, error_now, probes);
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *figures = gs_json_object(doc);
    gs_json_set_number(doc, figures, "magnitude", exposure->magnitude);
    gs_json_set_number(doc, figures, "magnitude_at_5_percent", ruinous);
    gs_json_set_bool(doc, figures, "notable", gs_headroom_is_short(error_now, ruinous));
    return gs_json_result(doc, figures, error);
}
