/* The tests of projections that every backend runs. */
#ifndef GS_TESTS_PROJECTION_CASES_H
#define GS_TESTS_PROJECTION_CASES_H

#include "stats/plan.h"
#include "stats_support.h"

/* The backend under test. */
static bool (*project_list)(const gs_projected *, size_t, uint32_t, gradsan_error *);

enum { ROWS = 70, COLUMNS = 300, ELEMENTS = ROWS * COLUMNS, SALT = 7 };

/* Small whole numbers, which every dtype holds and sums exactly. */
static double numbers[ELEMENTS];

static inline void store_any(char *data, gradsan_dtype dtype, int64_t index, double number) {
    uint16_t infinity = dtype == GRADSAN_FLOAT16 ? 0xfc00 : 0xff80;
    uint16_t pattern = isnan(number) ? 0x7fff : infinity;
    if (isfinite(number) || gs_dtype(dtype)->size > 2) {
        store(data, dtype, index, number);
    } else {
        memcpy(data + 2 * index, &pattern, sizeof pattern);
    }
}

/* The box of `numbers` from `start` to `stop`, in memory of its own that ends at a guard page. */
static inline gs_projected piece_of(gradsan_dtype dtype, bool is_transposed, const int64_t start[2],
                                    const int64_t stop[2], gs_projection *sum) {
    int64_t rows = stop[0] - start[0], columns = stop[1] - start[1], size = gs_dtype(dtype)->size;
    char *data = map_guarded((size_t)(rows * columns * size) + 1).end - rows * columns * size;
    gs_projected piece = {{data, dtype, 2, {rows, columns}, {columns, 1}},
                          start[0] * COLUMNS + start[1],
                          {COLUMNS, 1},
                          sum};
    if (is_transposed) {
        piece.view.strides[0] = 1;
        piece.view.strides[1] = rows;
    }
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            int64_t offset = row * piece.view.strides[0] + column * piece.view.strides[1];
            store_any(data, dtype, offset, numbers[piece.first + row * COLUMNS + column]);
        }
    }
    return piece;
}

static inline void check_cut(gradsan_dtype dtype, bool is_transposed, int axis, int64_t at) {
    gs_projection expected = {0}, found = {0};
    for (int64_t position = 0; position < ELEMENTS; position++) {
        double value = numbers[position];
        int sum = gs_project_one(gs_mix(SALT), position, &value);
        expected.sums[sum] += value;
    }
    int64_t origin[2] = {0, 0}, end[2] = {ROWS, COLUMNS};
    int64_t first_end[2] = {ROWS, COLUMNS}, second_origin[2] = {0, 0};
    first_end[axis] = second_origin[axis] = at;
    gs_projected pieces[] = {piece_of(dtype, is_transposed, second_origin, end, &found),
                             piece_of(dtype, false, origin, first_end, &found)};
    CHECK(project_list(pieces, 2, SALT, NULL));
    for (int i = 0; i < GS_SUMS; i++) {
        CHECK(found.sums[i] == expected.sums[i]);
    }
}

static inline void test_pieces_add_up_in_any_dtype_and_layout(void) {
    for (int i = 0; i < ELEMENTS; i++) {
        numbers[i] = (double)(random_below(201) - 100);
    }
    for (int round = 0; round < 2; round++) {
        for (gradsan_dtype dtype = GRADSAN_FLOAT64; dtype <= GRADSAN_BFLOAT16; dtype++) {
            check_cut(dtype, false, 0, round ? 0 : 1 + random_below(ROWS - 1));
            check_cut(dtype, round, 1, 1 + random_below(COLUMNS - 1));
        }
        numbers[9000] = NAN;
        numbers[3] = numbers[ELEMENTS - 1] = -INFINITY;
    }
}

#endif
