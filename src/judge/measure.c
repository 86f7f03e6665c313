#include "judge/measure.h"

#include <math.h>

/* How many times the floor an error must be. A sum has few terms, so its floor is less certain. */
#define MARGIN 4.0
#define MARGIN_OF_SUMS 10.0
/* From this many times the floor, the plainer measure is the better one. */
#define AMPLE 30.0

static double margin(const gs_measure *one) {
    return isinf(one->floor) ? 0 : isfinite(one->error) ? one->error / one->floor : INFINITY;
}

static bool is_better(const gs_measure *a, const gs_measure *b) {
    if (fmin(margin(a), AMPLE) != fmin(margin(b), AMPLE)) {
        return margin(a) > margin(b);
    }
    if (a->summed != b->summed) {
        return a->summed < b->summed;
    }
    return a->of_gradient != b->of_gradient ? a->of_gradient : margin(a) > margin(b);
}

static double limit_of(const gs_measure *one) {
    if (!isfinite(one->error)) {
        return fmax(0.1, MARGIN * one->floor);
    }
    double error = fmin(one->error, fmax(1, AMPLE * one->floor));
    return fmax(sqrt(error * one->floor), error / 10);
}

int32_t gs_choose_measure(const gs_measure *measures, int32_t count, bool insist, double *limit) {
    int32_t best = -1;
    for (int32_t i = 0; i < count; i++) {
        const gs_measure *one = &measures[i];
        bool serves = insist ? !one->summed && one->error > 0
                             : margin(one) >= (one->summed ? MARGIN_OF_SUMS : MARGIN);
        if (serves && (best < 0 || is_better(one, &measures[best]))) {
            best = i;
            *limit = insist ? fmin(one->error, 1) / 2 : limit_of(one);
        }
    }
    return best;
}
