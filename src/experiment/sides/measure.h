/* How far apart matched parameters are at each step, as far as their sketches tell. */
#ifndef GS_EXPERIMENT_SIDES_MEASURE_H
#define GS_EXPERIMENT_SIDES_MEASURE_H

#include "experiment/sides/layout.h"

/* One match at one step, for the pair of replicas that is furthest apart. */
typedef struct gs_measured {
    bool is_measured;
    gradsan_stats stats;      /* B against A. The norms are exact, and the rest is an estimate. */
    double unexplained;       /* the distance that is left if A is scaled to fit B */
    double smallest;          /* the least norm of a member that is more than rounding noise */
    int64_t rank;             /* of a replica that has others beside it, or -1 */
    double spreads[GS_SIDES]; /* the distance between a side's own replicas */
    const gs_piece_step *steps[GS_SIDES]; /* of a piece of each side, or NULL */
    bool is_absent[GS_SIDES];
} gs_measured;

gs_measured gs_measure_match(const gs_match *match, gs_quantity_kind kind, int64_t step);

/* Side A's gradient at the next step against that at this one: what another batch does. */
gradsan_stats gs_measure_next_batch(const gs_match *match, int64_t step);

/* For a match that is `tied_to` another: the sum of the two copies' gradients against the one. */
gradsan_stats gs_measure_untied(const gs_match *match, int64_t step);

/* The relative distance between the two sides' starting weights. */
double gs_measure_weights(const gs_match *match);

/* The distance by which rounding the new weights, and the optimizer's state, changes an update that
 * has this norm. */
double gs_update_rounding(const gs_match *match, double update);

/* One side of the match against its namesakes in another run of that side. False if that has none
 * with the same weights. */
bool gs_match_with_rerun(gs_experiment *experiment, const gs_match *match, int side,
                         const gs_model *rerun, gs_match *result);

#endif
