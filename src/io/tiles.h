/* Cutting tensors of one shape into tiles that stay in the cache between reading and comparing.
 *
 * If all are stored in the same order, tiles are consecutive runs of their files. Otherwise they
 * are boxes with long sides in each order, so a transposed tensor is never held whole. */
#ifndef GS_IO_TILES_H
#define GS_IO_TILES_H

#include "io/tensor_set.h"

/* A tensor's axes, from the one that varies fastest in its file to the slowest. */
typedef struct gs_order {
    uint8_t axes[GRADSAN_MAX_RANK];
} gs_order;

typedef struct gs_tiling {
    int32_t rank;
    const int64_t *shape;
    int64_t extents[GRADSAN_MAX_RANK];
    int64_t count;    /* of tiles */
    int64_t elements; /* in the largest tile */
    gs_order order;   /* of the tiles */
} gs_tiling;

/* If its chunks differ, that of the first. */
gs_order gs_order_of(const gs_stored_tensor *tensor);

/* For at most three tensors. */
gs_tiling gs_tiling_of(const gs_stored_tensor *const *tensors, int count);
gs_slice gs_tile_at(const gs_tiling *tiling, int64_t index);

/* Turns a row-major position in the tile into one in the tensor. */
int64_t gs_position_in_tensor(const gs_tiling *tiling, const gs_slice *tile, int64_t position);

#endif
