/* Cutting tensors of one shape into tiles that stay in the cache between reading and comparing.
 *
 * If all are stored in the same order, tiles are consecutive runs of their files. Otherwise they
 * are boxes with long sides in both orders, so a transposed tensor is never held whole. */
#ifndef GS_DIFF_TILES_H
#define GS_DIFF_TILES_H

#include "io/tensor_set.h"

typedef struct gs_tiling {
    int32_t rank;
    const int64_t *shape;
    int64_t extents[GRADSAN_MAX_RANK];
    int64_t count;    /* of tiles */
    int64_t elements; /* in the largest tile */
    bool is_fortran;  /* the order of the tiles */
    bool is_mixed;    /* reading them needs seeking */
} gs_tiling;

typedef struct gs_tile {
    int64_t origin[GRADSAN_MAX_RANK], shape[GRADSAN_MAX_RANK];
} gs_tile;

gs_tiling gs_tiling_of(const gs_stored_tensor *const *tensors, int count);
gs_tile gs_tile_at(const gs_tiling *tiling, int64_t index);

/* Turns a row-major position in the tile into one in the tensor. */
int64_t gs_position_in_tensor(const gs_tiling *tiling, const gs_tile *tile, int64_t position);

/* Reads the tile into `buffer`, in the machine's byte order, and describes it in `view`. */
bool gs_tile_read(const gs_tile *tile, const gs_stored_tensor *tensor, gs_stream *stream,
                  unsigned char *buffer, gradsan_view *view, gradsan_error *error);

#endif
