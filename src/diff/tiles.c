#include "diff/tiles.h"

#include <string.h>

#include "tensor/dtype.h"

#define TILE_ELEMENTS 65536
#define MIXED_TILE_SIDE 512

/* The dimension that varies `speed`-th fastest in that order. */
static int dimension(int rank, bool is_fortran, int speed) {
    return is_fortran ? speed : rank - 1 - speed;
}

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* Widens the tile until it holds runs of nearly `budget` elements in that order. */
static void widen(gs_tiling *tiling, bool is_fortran, int64_t budget) {
    for (int speed = 0; speed < tiling->rank; speed++) {
        int axis = dimension(tiling->rank, is_fortran, speed);
        int64_t extent = smaller(tiling->shape[axis], budget);
        if (extent > tiling->extents[axis]) {
            tiling->extents[axis] = extent;
        }
        budget /= extent;
    }
}

static int64_t tiles_along(const gs_tiling *tiling, int axis) {
    return (tiling->shape[axis] + tiling->extents[axis] - 1) / tiling->extents[axis];
}

gs_tiling gs_tiling_of(const gs_stored_tensor *const *tensors, int count) {
    gs_tiling tiling = {
        .rank = tensors[0]->rank, .shape = tensors[0]->shape, .is_fortran = tensors[0]->is_fortran};
    if (tensors[0]->count == 0) {
        return tiling;
    }
    for (int i = 1; i < count; i++) {
        tiling.is_mixed |= tensors[i]->is_fortran != tiling.is_fortran;
    }
    for (int axis = 0; axis < tiling.rank; axis++) {
        tiling.extents[axis] = 1;
    }
    widen(&tiling, tiling.is_fortran, tiling.is_mixed ? MIXED_TILE_SIDE : TILE_ELEMENTS);
    if (tiling.is_mixed) {
        widen(&tiling, !tiling.is_fortran, MIXED_TILE_SIDE);
    }
    tiling.count = tiling.elements = 1;
    for (int axis = 0; axis < tiling.rank; axis++) {
        tiling.count *= tiles_along(&tiling, axis);
        tiling.elements *= tiling.extents[axis];
    }
    return tiling;
}

gs_tile gs_tile_at(const gs_tiling *tiling, int64_t index) {
    gs_tile tile = {0};
    for (int speed = 0; speed < tiling->rank; speed++) {
        int axis = dimension(tiling->rank, tiling->is_fortran, speed);
        tile.origin[axis] = index % tiles_along(tiling, axis) * tiling->extents[axis];
        tile.shape[axis] = smaller(tiling->extents[axis], tiling->shape[axis] - tile.origin[axis]);
        index /= tiles_along(tiling, axis);
    }
    return tile;
}

/* Turns a position in the tile into one in the tensor, both counted in that order. */
static int64_t locate(const gs_tile *tile, int rank, const int64_t *shape, bool is_fortran,
                      int64_t position) {
    int64_t located = 0;
    int64_t stride = 1;
    for (int speed = 0; speed < rank; speed++) {
        int axis = dimension(rank, is_fortran, speed);
        located += (tile->origin[axis] + position % tile->shape[axis]) * stride;
        position /= tile->shape[axis];
        stride *= shape[axis];
    }
    return located;
}

int64_t gs_position_in_tensor(const gs_tiling *tiling, const gs_tile *tile, int64_t position) {
    return locate(tile, tiling->rank, tiling->shape, false, position);
}

#define SWAP_EACH(bits, bytes, size)                                                               \
    for (size_t at = 0; at < (size); at += (bits) / 8) {                                           \
        uint##bits##_t word;                                                                       \
        memcpy(&word, (bytes) + at, sizeof word);                                                  \
        word = __builtin_bswap##bits(word);                                                        \
        memcpy((bytes) + at, &word, sizeof word);                                                  \
    }

static void swap_bytes(unsigned char *bytes, size_t size, const gs_dtype_traits *traits) {
    int word_size = traits->is_complex ? traits->size / 2 : traits->size;
    if (word_size == 2) {
        SWAP_EACH(16, bytes, size)
    } else if (word_size == 4) {
        SWAP_EACH(32, bytes, size)
    } else if (word_size == 8) {
        SWAP_EACH(64, bytes, size)
    }
}

bool gs_tile_read(const gs_tile *tile, const gs_stored_tensor *tensor, gs_stream *stream,
                  unsigned char *buffer, gradsan_view *view, gradsan_error *error) {
    const gs_dtype_traits *traits = gs_dtype(tensor->dtype);
    *view = (gradsan_view){.data = buffer, .dtype = tensor->dtype, .rank = tensor->rank};
    int64_t elements = 1;
    int64_t run = 1; /* elements that lie together in the file */
    bool whole_so_far = true;
    for (int speed = 0; speed < tensor->rank; speed++) {
        int axis = dimension(tensor->rank, tensor->is_fortran, speed);
        view->shape[axis] = tile->shape[axis];
        view->strides[axis] = elements;
        elements *= tile->shape[axis];
        run = whole_so_far ? elements : run;
        whole_so_far &= tile->shape[axis] == tensor->shape[axis];
    }
    for (int64_t done = 0; done < elements; done += run) {
        int64_t first = locate(tile, tensor->rank, tensor->shape, tensor->is_fortran, done);
        if (!gs_stream_read(stream, tensor->start + first * traits->size,
                            buffer + done * traits->size, (size_t)(run * traits->size), error)) {
            return false;
        }
    }
    if (tensor->is_big_endian != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)) {
        swap_bytes(buffer, (size_t)(elements * traits->size), traits);
    }
    return true;
}
