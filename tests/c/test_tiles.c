/* For random shapes and storage orders, the tiles must cover each element once. */
#include <stdlib.h>

#include "check.h"
#include "io/tiles.h"

static int64_t random_below(int64_t limit) {
    static uint64_t state = 7;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(state >> 33) % limit;
}

static void check_cover(const gs_stored_tensor *const tensors[3], bool is_row_major) {
    gs_tiling tiling = gs_tiling_of(tensors, 3);
    int64_t count = tensors[0]->count;
    bool *seen = calloc((size_t)count, sizeof *seen);
    int64_t covered = 0;
    bool holds = seen != NULL;
    for (int64_t index = 0; holds && index < tiling.count; index++) {
        gs_slice tile = gs_tile_at(&tiling, index);
        int64_t elements = 1;
        for (int axis = 0; axis < tiling.rank; axis++) {
            elements *= tile.shape[axis];
        }
        holds = elements <= tiling.elements;
        for (int64_t i = 0; holds && i < elements; i++, covered++) {
            int64_t position = gs_position_in_tensor(&tiling, &tile, i);
            holds = position < count && !seen[position] && (!is_row_major || position == covered);
            seen[position % count] = true;
        }
    }
    CHECK(holds && covered == count);
    CHECK(tiling.elements <= 1 << 18);
    free(seen);
}

int main(void) {
    for (int trial = 0; trial < 40; trial++) {
        int64_t shape[4];
        gs_stored_tensor a = {.rank = trial % 5, .shape = shape, .count = 1};
        for (int axis = 0; axis < a.rank; axis++) {
            int64_t room = 400000 / a.count;
            int64_t limit = axis == a.rank - 1 ? room : 1 << random_below(11);
            shape[axis] = 1 + random_below(limit < room ? limit : room);
            a.count *= shape[axis];
        }
        gs_stored_tensor tensors[3] = {a, a, a};
        gs_stored_chunk chunks[3];
        int64_t strides[3][4];
        for (int side = 0; side < 3; side++) {
            gs_row_major_strides(a.rank, shape, strides[side]);
            for (int axis = 0; trial >> side & 1 && axis < a.rank; axis++) {
                strides[side][axis] = random_below(9);
            }
            chunks[side] = (gs_stored_chunk){.shape = shape, .strides = strides[side]};
            tensors[side].chunks = &chunks[side];
            tensors[side].chunk_count = 1;
        }
        check_cover((const gs_stored_tensor *const[]){tensors, tensors + 1, tensors + 2},
                    trial % 8 == 0);
    }
    return check_result();
}
