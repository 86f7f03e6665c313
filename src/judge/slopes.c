#include "judge/slopes.h"

#include <math.h>

#include "base/error.h"
#include "tensor/dtype.h"

/* Of the least bar. Few samples can understate an error, though hardly by this and the bars' gap.
 */
#define CLEAR_SHARE 0.5
/* An error within so many floors cannot reach the bar, however many samples follow. */
#define HOPELESS_FLOORS 1.5
#define ALIGNED_COSINE 0.9999
#define JUMP_GAIN 1.5
#define SPARSE_SHARE 0.5
#define LONG_SUM_ROUNDINGS 64.0
#define REPEATS_SHARE 0.25

static const int32_t ORDER[GS_SLOPE_RUNGS] = {GS_FIRST_RUNG, 3, 4, 1, 5, 0};

double gs_slope_step(gradsan_dtype dtype, int32_t rung) {
    if (gs_is_low_precision(dtype)) {
        return ldexp(1, rung - (dtype == GRADSAN_FLOAT16 ? 7 : 6));
    }
    return ldexp(1, 2 * rung - (dtype == GRADSAN_FLOAT64 ? 22 : 13));
}

static double residual(const gs_slopes *slopes, int32_t rung, int32_t sample) {
    size_t place = (size_t)rung * (size_t)slopes->samples + (size_t)sample;
    return slopes->claimed[place] - slopes->measured[place];
}

/* Between the residuals of two rungs, or of one and 0 if `other` is -1. */
static double distance(const gs_slopes *slopes, int32_t rung, int32_t other) {
    double sum = 0;
    for (int32_t i = 0; i < slopes->samples; i++) {
        double gap = residual(slopes, rung, i) - (other < 0 ? 0 : residual(slopes, other, i));
        sum += gap * gap;
    }
    return sqrt(sum / slopes->samples);
}

static double size_at(const gs_slopes *slopes, const double *values, int32_t rung) {
    double sum = 0;
    for (int32_t i = 0; i < slopes->samples; i++) {
        double value = values[(size_t)rung * (size_t)slopes->samples + (size_t)i];
        sum += value * value;
    }
    return sqrt(sum / slopes->samples);
}

/* Rounding shrinks as the step grows, so the rung below has `gain` times as much. What bends or
 * kinks grows at least as the step's root. */
static double floor_at(const gs_slopes *slopes, int32_t rung) {
    double gain = gs_slope_step(slopes->dtype, 1) / gs_slope_step(slopes->dtype, 0);
    double below = distance(slopes, rung, rung - 1) / gain;
    double above = distance(slopes, rung, rung + 1) / sqrt(gain);
    return isnan(below + above) ? NAN : fmax(below, above);
}

typedef struct reading {
    double error, floor, size, claim;
} reading;

/* The floor is infinite until some rung has both its neighbours. Noise inflates a rung's size, and
 * would make another rung's error look small beside it. */
static reading read_ladder(const gs_slopes *slopes) {
    reading best = {INFINITY, INFINITY, 0, 0};
    double nearest_size = INFINITY;
    for (int32_t rung = 0; rung < GS_SLOPE_RUNGS; rung++) {
        double error = distance(slopes, rung, -1);
        double floor = rung > 0 && rung < GS_SLOPE_RUNGS - 1 ? floor_at(slopes, rung) : NAN;
        if (floor < best.floor || (isinf(best.floor) && error < best.error)) {
            best.size = size_at(slopes, slopes->measured, rung);
            best.claim = size_at(slopes, slopes->claimed, rung);
        }
        if (error < best.error) {
            best.error = error;
            nearest_size = size_at(slopes, slopes->measured, rung);
        }
        best.floor = fmin(best.floor, floor);
    }
    best.size = fmin(best.size, nearest_size);
    return best;
}

static bool is_clear(const gs_slopes *slopes, const reading *best) {
    double bar = CLEAR_SHARE * gs_least_bar(slopes->precision) * best->size;
    return best->error <= fmax(bar, HOPELESS_FLOORS * slopes->least_floor);
}

int32_t gs_slopes_next(const gs_slopes *slopes) {
    reading best = read_ladder(slopes);
    if (is_clear(slopes, &best)) {
        return GS_SLOPES_SETTLED;
    }
    for (size_t i = 0; i < GS_COUNT(ORDER); i++) {
        if (isnan(slopes->measured[(size_t)ORDER[i] * (size_t)slopes->samples])) {
            return ORDER[i];
        }
    }
    return best.error > HOPELESS_FLOORS * best.floor ? GS_SLOPES_SUSPECT : GS_SLOPES_SETTLED;
}

void gs_slopes_offer(const gs_slopes *slopes, gs_comparison *comparison, int32_t tensor,
                     int64_t count) {
    reading best = read_ladder(slopes);
    if (!isfinite(best.error)) {
        return;
    }
    gradsan_stats stats = {
        .count = count, .norm = best.claim, .reference_norm = best.size, .distance = best.error};
    gs_comparison_offer(comparison, tensor, &stats);
    stats.distance = fmax(slopes->least_floor, is_clear(slopes, &best) ? 0 : best.floor);
    gs_comparison_widen(comparison, tensor, &stats);
}

bool gs_slopes_are_a_multiple(const gs_slopes *slopes) {
    size_t first = GS_FIRST_RUNG * (size_t)slopes->samples;
    double product = 0;
    for (size_t i = first; i < first + (size_t)slopes->samples; i++) {
        product += slopes->measured[i] * slopes->claimed[i] / slopes->samples;
    }
    return fabs(product) > ALIGNED_COSINE * size_at(slopes, slopes->measured, GS_FIRST_RUNG) *
                               size_at(slopes, slopes->claimed, GS_FIRST_RUNG);
}

bool gs_is_piecewise_constant(const gs_response *response) {
    return response->small_moved <= SPARSE_SHARE * response->large_moved ||
           response->large_norm > JUMP_GAIN * response->small_norm;
}

double gs_cancellation_floor(gradsan_dtype dtype, double peer_scale, int64_t count) {
    double roundings = gs_is_low_precision(dtype) ? 1 : LONG_SUM_ROUNDINGS;
    return roundings * gs_unit_roundoff(dtype) * peer_scale * sqrt((double)count);
}

double gs_kernel_floor(double moved, double repeated) {
    return repeated <= REPEATS_SHARE * moved ? moved : 0;
}
