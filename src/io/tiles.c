#include "io/tiles.h"

#include <string.h>

/* How long a tile's runs are, by the number of orders that it must serve. */
static const int64_t RUN_ELEMENTS[] = {[1] = 65536, [2] = 512, [3] = 64};

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* An axis along which the place in the file never changes stays where row-major order has it. */
static bool moves(const gs_stored_chunk *chunk, int axis) {
    return chunk->shape[axis] > 1 && chunk->strides[axis] > 0;
}

gs_order gs_order_of(const gs_stored_tensor *tensor) {
    gs_order order = {0};
    for (int speed = 0; speed < tensor->rank; speed++) {
        order.axes[speed] = (uint8_t)(tensor->rank - 1 - speed);
    }
    const gs_stored_chunk *chunk = tensor->chunks;
    for (int i = 0; tensor->chunk_count && i < tensor->rank; i++) {
        for (int k = i + 1; k < tensor->rank; k++) {
            uint8_t fast = order.axes[i], slow = order.axes[k];
            if (moves(chunk, fast) && moves(chunk, slow) &&
                chunk->strides[slow] < chunk->strides[fast]) {
                order.axes[i] = slow;
                order.axes[k] = fast;
            }
        }
    }
    return order;
}

/* Widens the tile until it holds runs of nearly `budget` elements in that order. */
static void widen(gs_tiling *tiling, const gs_order *order, int64_t budget) {
    for (int speed = 0; speed < tiling->rank; speed++) {
        int axis = order->axes[speed];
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
        .rank = tensors[0]->rank, .shape = tensors[0]->shape, .order = gs_order_of(tensors[0])};
    if (tensors[0]->count == 0) {
        return tiling;
    }
    gs_order orders[GS_COUNT(RUN_ELEMENTS)] = {tiling.order};
    int distinct = 1;
    for (int i = 1; i < count; i++) {
        orders[distinct] = gs_order_of(tensors[i]);
        bool is_new = true;
        for (int k = 0; k < distinct; k++) {
            is_new &= memcmp(&orders[k], &orders[distinct], sizeof *orders) != 0;
        }
        distinct += is_new;
    }
    for (int axis = 0; axis < tiling.rank; axis++) {
        tiling.extents[axis] = 1;
    }
    for (int k = 0; k < distinct; k++) {
        widen(&tiling, &orders[k], RUN_ELEMENTS[distinct]);
    }
    tiling.count = tiling.elements = 1;
    for (int axis = 0; axis < tiling.rank; axis++) {
        tiling.count *= tiles_along(&tiling, axis);
        tiling.elements *= tiling.extents[axis];
    }
    return tiling;
}

gs_slice gs_tile_at(const gs_tiling *tiling, int64_t index) {
    gs_slice tile = {0};
    for (int speed = 0; speed < tiling->rank; speed++) {
        int axis = tiling->order.axes[speed];
        tile.origin[axis] = index % tiles_along(tiling, axis) * tiling->extents[axis];
        tile.shape[axis] = smaller(tiling->extents[axis], tiling->shape[axis] - tile.origin[axis]);
        index /= tiles_along(tiling, axis);
    }
    return tile;
}

int64_t gs_position_in_tensor(const gs_tiling *tiling, const gs_slice *tile, int64_t position) {
    int64_t located = 0;
    int64_t stride = 1;
    for (int axis = tiling->rank - 1; axis >= 0; axis--) {
        located += (tile->origin[axis] + position % tile->shape[axis]) * stride;
        position /= tile->shape[axis];
        stride *= tiling->shape[axis];
    }
    return located;
}
