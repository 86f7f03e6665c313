/* How a projection is made. Shared with the CUDA kernel.
 *
 * Each element has a *position*, whatever the layout of the tensor or of the piece that holds it.
 * Position p is added to bucket p % GS_BUCKETS, with a random sign of its own. */
#ifndef GS_STATS_SIGNED_H
#define GS_STATS_SIGNED_H

#include "stats/buckets.h"
#include "stats/job.h"
#include "stats/keyed.h"

/* One hash gives the signs of a bucket's positions in a tile. */
#define GS_TILE_ROWS 32
#define GS_TILE ((int64_t)GS_BUCKETS * GS_TILE_ROWS)

/* A piece laid out for a kernel. Its elements are visited in the order of their positions. */
typedef struct gs_projection_job {
    gs_operand values;
    gs_walk positions;
    int64_t first, count;
    uint32_t salt;
} gs_projection_job;

/* Bit r is set if the position in row r of the tile is subtracted. */
GS_SHARED uint32_t gs_signs(uint32_t salt, int64_t tile, uint32_t bucket) {
    return gs_mix(gs_mix((uint32_t)tile + salt) + bucket * 0x9e3779b9U);
}

/* Gives the sum to which an element is added, and changes `*value` to what is added. */
GS_SHARED int gs_project_one(uint32_t salt, int64_t position, double *value) {
    if (!gs_is_finite(*value)) {
        int sum = isnan(*value) ? GS_SUM_OF_NANS : GS_SUM_OF_INFINITIES;
        *value = 1;
        return sum;
    }
    uint32_t within = (uint32_t)(position % GS_TILE), bucket = within % GS_BUCKETS;
    uint32_t signs = gs_signs(salt, position / GS_TILE, bucket);
    *value = signs >> within / GS_BUCKETS & 1 ? -*value : *value;
    return (int)bucket;
}

GS_SHARED void gs_projection_add(gs_projection *sum, const gs_projection *part) {
    for (int i = 0; i < GS_SUMS; i++) {
        sum->sums[i] += part->sums[i];
    }
}

#endif
