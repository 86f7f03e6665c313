#include "judge/steps.h"

#include <math.h>

enum { FIRST_STEPS = 3, LONGEST_PERIOD = 1024, TYPED_DIGITS = 3 };

#define FREE_SECONDS 5.0
#define SHARE_OF_TIME 0.002
#define SCANS_FREE_SECONDS 0.1
#define SCANS_SHARE 0.001
#define DEVICE_BYTES_A_SECOND 1e12

/* Limits on unscaled gradients that are usual, and that are rare but meant. */
#define USUAL_LIMIT (1.0 / 16)
#define RARE_LIMIT 0.01

bool gs_step_is_due(int64_t step, int64_t every) {
    if (step < FIRST_STEPS || every > 0) {
        return step < FIRST_STEPS || step % every == 0;
    }
    int64_t power = 4;
    while (power < step && power < LONGEST_PERIOD) {
        power *= 4;
    }
    return step % power == 0;
}

bool gs_checks_can_afford(double spent, double elapsed) {
    return spent <= FREE_SECONDS + SHARE_OF_TIME * elapsed;
}

bool gs_scans_can_afford(double spent, double device_bytes, double elapsed) {
    return spent + device_bytes / DEVICE_BYTES_A_SECOND <=
           SCANS_FREE_SECONDS + SCANS_SHARE * elapsed;
}

/* Whether a person could have typed it: it has few decimal digits. */
static bool is_typed(double number) {
    double digits = number * pow(10, TYPED_DIGITS - 1 - floor(log10(number)));
    return fabs(digits - round(digits)) < 1e-4;
}

double gs_share_left_by_clipping(double size, double limit, double scale) {
    if (!(isfinite(size) && size > limit && limit > 0 && scale > 1)) {
        return 1;
    }
    double unscaled = limit / scale;
    bool may_follow = !is_typed(limit) || unscaled >= USUAL_LIMIT ||
                      (is_typed(unscaled) && unscaled >= RARE_LIMIT);
    return may_follow ? 1 : unscaled / fmin(size / scale, limit);
}

gs_reach gs_judge_starvation(const gs_starvation *parameter) {
    if (parameter->is_stray && parameter->has_orphans) {
        return GS_REACH_STALE;
    }
    return parameter->is_used ? GS_REACH_CUT_OFF : GS_REACH_IDLE;
}
