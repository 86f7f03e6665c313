/* Cases about memory layout, which every backend of the statistics must pass. */
#ifndef GS_TESTS_STATS_LAYOUTS_H
#define GS_TESTS_STATS_LAYOUTS_H

#include "stats_values.h"

#define ARENA_BYTES ((size_t)16 << 20)

static guarded arenas[3];

/* A read beyond either end of a tensor faults. */
static void check_every_length(gradsan_dtype dtype, int64_t shortest, int64_t longest) {
    int64_t size = gs_dtype(dtype)->size;
    for (int64_t index = 0; index < longest; index++) {
        store(arenas[0].end, dtype, -1 - index, index ? 1 : 3);
        store(arenas[1].start, dtype, index, 1);
    }
    for (int64_t count = shortest; count <= longest; count++) {
        const char *last = arenas[0].end - count * size;
        gradsan_stats stats = compare_vectors(last, dtype, arenas[1].start, dtype, count);
        CHECK(stats.reference_norm == sqrt((double)count) && stats.max_index == count - 1);
        stats = compare_vectors(arenas[1].start, dtype, last, dtype, count);
        CHECK(stats.norm == sqrt((double)count) && stats.distance == 2);
    }
}

/* Permuted, and unless `dense` also with gaps, flips, a broadcast axis or no alignment. */
static gradsan_view random_layout(gradsan_view view, bool dense, const guarded *arena) {
    int order[GRADSAN_MAX_RANK] = {0};
    for (int axis = 0; axis < view.rank; axis++) {
        int64_t slot = random_below(axis + 1);
        order[axis] = order[slot];
        order[slot] = axis;
    }
    int64_t stride = 1;
    int64_t origin = 0;
    for (int slot = 0; slot < view.rank; slot++) {
        int axis = order[slot];
        int64_t kind = dense ? -1 : random_below(8);
        stride *= kind == 0 ? 2 : 1;
        view.strides[axis] = kind == 1 ? 0 : kind == 2 ? -stride : stride;
        origin += kind == 2 ? (view.shape[axis] - 1) * stride : 0;
        stride *= view.shape[axis];
    }
    view.data = arena->start + origin * gs_dtype(view.dtype)->size + (dense ? 0 : random_below(2));
    return view;
}

static int64_t offset_of(const gradsan_view *view, int64_t position) {
    int64_t offset = 0;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        offset += position % view->shape[axis] * view->strides[axis];
        position /= view->shape[axis];
    }
    return offset;
}

/* Small, so that gaps tie. It depends on the offset alone, as broadcast elements share one. */
static int64_t place(const gradsan_view *view, int64_t position, uint64_t seed) {
    int64_t offset = offset_of(view, position);
    uint64_t hash = ((uint64_t)offset + seed) * 0x9e3779b97f4a7c15U;
    hash = (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9U >> 40;
    int64_t number = 1 + (int64_t)(hash % 4) + (hash % 997 == 0 ? 8 : 0);
    store((void *)view->data, view->dtype, offset, (double)number);
    return number;
}

static void check_layout(gradsan_view shape, bool dense) {
    gradsan_view views[3];
    for (int which = 0; which < 3; which++) {
        shape.dtype = (gradsan_dtype)random_below(shape.shape[0] > 20 ? 2 : GRADSAN_FLOAT8_E5M2);
        views[which] = random_layout(shape, dense, &arenas[which]);
        if (dense && which) {
            memcpy(views[which].strides, views[0].strides, sizeof shape.strides);
        }
    }
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        count *= shape.shape[axis];
    }
    exact_sums exact[2] = {{.position = -1}, {.position = -1}};
    for (int64_t position = 0; position < count; position++) {
        int64_t reference = place(&views[1], position, 1 << 24);
        add_exactly(&exact[0], place(&views[0], position, 0), reference, position);
        add_exactly(&exact[1], place(&views[2], position, 1 << 25), reference, position);
    }
    gs_view_pair both = {
        .value = views[0], .reference = views[1], .other = views[2], .has_other = true};
    CHECK(compare_list(&both, 1, NULL) && both.stats.count == count);
    check_exact(both.stats, &exact[0], 0, NORM_BOUND_FLOAT64);
    check_exact(both.other_stats, &exact[1], 0, NORM_BOUND_FLOAT64);
}

static void test_strides(void) {
    for (int trial = 0; trial < 100; trial++) {
        gradsan_view shape = {.rank = (int32_t)random_below(6)};
        for (int axis = 0; axis < shape.rank; axis++) {
            shape.shape[axis] = 1 + random_below(7);
        }
        check_layout(shape, trial % 2);
    }
    for (int trial = 0; trial < 4; trial++) {
        check_layout((gradsan_view){.rank = 3, .shape = {67, 45, 53}}, trial > 0);
    }
}

/* A list gives what its comparisons give alone, every time. */
static void test_list(void) {
    const int64_t counts[] = {0, 5, 0, 0, 600001, 1, 4096, 0};
    enum { LENGTH = sizeof counts / sizeof counts[0] };
    for (int64_t index = 0; index < 600001; index++) {
        for (int which = 0; which < 3; which++) {
            store(arenas[which].start, GRADSAN_FLOAT32, index, (double)random_below(1 << 24));
        }
    }
    store(arenas[0].start, GRADSAN_FLOAT32, 600000, 0x1p26);
    store(arenas[2].start, GRADSAN_FLOAT32, 333333, NAN);
    gs_view_pair list[LENGTH];
    for (int item = 0; item < LENGTH; item++) {
        list[item] = (gs_view_pair){
            .value = gradsan_vector(arenas[0].start, GRADSAN_FLOAT32, counts[item]),
            .reference = gradsan_vector(arenas[1].start, GRADSAN_FLOAT32, counts[item]),
            .other = gradsan_vector(arenas[2].start, GRADSAN_FLOAT32, counts[item]),
            .has_other = item % 2 == 0};
    }
    CHECK(compare_list(list, LENGTH, NULL));
    CHECK(list[4].stats.max_index == 600000 && list[4].other_stats.nan == 1);
    for (int item = 0; item < LENGTH; item++) {
        gradsan_stats alone = compare(list[item].value, list[item].reference);
        CHECK(alone.count == counts[item] && same_bits(&alone, &list[item].stats));
        if (list[item].has_other) {
            alone = compare(list[item].other, list[item].reference);
            CHECK(same_bits(&alone, &list[item].other_stats));
        }
    }
}

/* Tries every tail up to `longest_tail` elements, alone and after a whole block. */
static void test_layouts(int64_t longest_tail) {
    for (int which = 0; which < 3 && !arenas[which].start; which++) {
        arenas[which] = map_guarded(ARENA_BYTES);
    }
    for (int dtype = 0; dtype <= GRADSAN_INT8; dtype++) {
        check_every_length(dtype, 1, longest_tail);
        check_every_length(dtype, 2047, 2048 + longest_tail);
    }
    test_strides();
    test_list();
}

#endif
