#include "render/media/scale.h"

#include <math.h>

enum { TICKS = 5, MAX_DECADES = 18 };

/* Keeps differences of values finite. */
static const double limit = 1e300;
/* The least span of a scale, relative to its values, at which ticks can be told apart. */
static const double least_span = 1e-4;

static double bounded(double value) {
    return fmin(fmax(value, -limit), limit);
}

static void include(gs_scale *scale, double value) {
    scale->holds_zero = scale->holds_zero || (scale->logarithmic && value == 0);
    value = scale->logarithmic ? log10(value) : value;
    if (isfinite(value)) {
        scale->low = fmin(scale->low, bounded(value));
        scale->high = fmax(scale->high, bounded(value));
    }
}

static gs_scale extent(const gs_chart *chart, bool of_y) {
    gs_scale scale = {.low = INFINITY, .high = -INFINITY, .logarithmic = of_y && chart->of_errors};
    for (size_t i = 0; i < chart->series_count; i++) {
        const gs_series *series = &chart->series[i];
        for (const gs_point *point = series->points; point < series->points + series->count;
             point++) {
            include(&scale, of_y ? point->y : point->x);
            if (of_y && point->low < point->high) {
                include(&scale, point->low);
                include(&scale, point->high);
            }
            if (series->mark == GS_BARS) {
                include(&scale, 0);
            }
            if (!of_y && (series->mark == GS_DOTS || series->mark == GS_LEVELS)) {
                include(&scale, point->x - 0.5);
                include(&scale, point->x + 0.5);
            }
        }
    }
    if (scale.low > scale.high) {
        scale.low = scale.high = scale.logarithmic ? -MAX_DECADES / 2.0 : 0;
    }
    double span = fmax(fabs(scale.high) * least_span, 1 / limit);
    if (scale.high - scale.low < span) {
        scale.high = scale.low + (scale.high == 0 ? 1 : span);
    }
    return scale;
}

/* The least of 1, 2 or 5 times a power of ten that covers the scale in TICKS steps. */
static double round_step(const gs_scale *scale) {
    double least = (scale->high - scale->low) / TICKS;
    double unit = pow(10, floor(log10(least)));
    if (least <= 2 * unit) {
        return least <= unit ? unit : 2 * unit;
    }
    return least <= 5 * unit ? 5 * unit : 10 * unit;
}

gs_scale gs_x_scale(const gs_chart *chart) {
    gs_scale scale = extent(chart, false);
    scale.step = fmax(round_step(&scale), 1);
    return scale;
}

gs_scale gs_y_scale(const gs_chart *chart) {
    gs_scale scale = extent(chart, true);
    if (scale.logarithmic) {
        scale.low = fmax(scale.low, scale.high - MAX_DECADES);
    }
    scale.step = fmax(round_step(&scale), scale.logarithmic ? 1 : 0);
    scale.low = (floor(scale.low / scale.step) - scale.holds_zero) * scale.step;
    scale.high = ceil(scale.high / scale.step) * scale.step;
    return scale;
}

double gs_position(const gs_scale *scale, double value) {
    value = bounded(scale->logarithmic ? log10(value) : value);
    return fmin(fmax((value - scale->low) / (scale->high - scale->low), 0), 1);
}

double gs_tick(const gs_scale *scale, int index) {
    const double slack = 1e-6;
    double tick = (ceil(scale->low / scale->step - slack) + index) * scale->step;
    if (tick > scale->high + slack * scale->step || index > 2 * TICKS) {
        return NAN;
    }
    if (scale->holds_zero && index == 0) {
        return 0;
    }
    return scale->logarithmic ? pow(10, tick) : tick;
}
