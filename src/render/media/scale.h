/* Where a chart's values lie along its axes. */
#ifndef GS_RENDER_MEDIA_SCALE_H
#define GS_RENDER_MEDIA_SCALE_H

#include "render/page.h"

/* On a logarithmic scale the ends and the step are powers of ten. */
typedef struct gs_scale {
    double low, high;
    double step; /* a round distance between ticks */
    bool logarithmic;
    bool holds_zero; /* a logarithmic scale whose lowest tick stands for 0 */
} gs_scale;

/* Both hold every point, and have low < high. The y scale ends on ticks. */
gs_scale gs_x_scale(const gs_chart *chart);
gs_scale gs_y_scale(const gs_chart *chart);

/* From 0 at the low end to 1 at the high end. A value beyond an end is put on that end. */
double gs_position(const gs_scale *scale, double value);

/* The value of the tick with that index, counted from the low end; NaN past the last. */
double gs_tick(const gs_scale *scale, int index);

#endif
