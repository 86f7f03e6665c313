/* What rounding alone does to each match, from one run of a side with moved weights. */
#ifndef GS_EXPERIMENT_SIDES_FLOORS_H
#define GS_EXPERIMENT_SIDES_FLOORS_H

#include "experiment/sides/cells.h"

/* Over the steps after the first, since the weights move after that. Distances are absolute. */
typedef struct gs_floor {
    double widest, distance, norm; /* The last two are root means of squares. */
    double scale;                  /* the same, of the relative change of the norm */
    int64_t samples;
    double least; /* a relative floor. With no samples, it is the widest of the other matches. */
} gs_floor;

/* Sets `floors[kind]` to an array with one for each match, or to NULL if the run tells nothing. */
void gs_measure_floors(gs_experiment *experiment, const gs_matching *matching, int side,
                       const gs_sketched_run *moved, const gs_floor *floors[GS_KINDS]);

/* As a distance. A step with a larger gradient has more noise. */
double gs_floor_at(const gs_judged_sides *result, const gs_floor *floors, gs_quantity_kind kind,
                   int64_t step, size_t match);

#endif
