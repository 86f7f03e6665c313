#include "tensor/view.h"

#include <string.h>

#include "base/error.h"
#include "tensor/dtype.h"

/* Leaves room to round a count up, or to add a few offsets, without overflow. */
#define LARGEST_EXTENT (INT64_MAX / 8)

gradsan_view gradsan_vector(const void *data, gradsan_dtype dtype, int64_t count) {
    return (gradsan_view){
        .data = data, .dtype = dtype, .rank = 1, .shape = {count}, .strides = {1}};
}

static bool is_empty(const gradsan_view *view) {
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 0) {
            return true;
        }
    }
    return false;
}

static bool is_addressable(const gradsan_view *view) {
    int64_t count = 1;
    int64_t room = LARGEST_EXTENT / gs_dtype(view->dtype)->size;
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t span = 0;
        if (__builtin_mul_overflow(count, view->shape[axis], &count) || count > LARGEST_EXTENT ||
            __builtin_mul_overflow(view->shape[axis] - 1, view->strides[axis], &span) ||
            span > room || span < -room) {
            return false;
        }
        room -= span < 0 ? -span : span;
    }
    return true;
}

bool gs_view_check(const gradsan_view *view, const char *name, gradsan_error *error) {
    if (!gs_dtype(view->dtype)) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "the %s has an unknown dtype, %d", name,
                       (int)view->dtype);
    }
    if (view->rank < 0 || view->rank > GRADSAN_MAX_RANK) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "the %s has rank %d, outside 0 to %d", name,
                       view->rank, GRADSAN_MAX_RANK);
    }
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] < 0) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT, "the %s has a negative size on axis %d",
                           name, axis);
        }
    }
    if (is_empty(view)) {
        return true;
    }
    if (!is_addressable(view)) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "the shape or strides of the %s overflow",
                       name);
    }
    return view->data ||
           gs_fail(error, GRADSAN_BAD_ARGUMENT, "the %s has elements, but its data is NULL", name);
}

int64_t gs_view_count(const gradsan_view *view) {
    int64_t count = !is_empty(view);
    for (int axis = 0; axis < view->rank; axis++) {
        count *= view->shape[axis];
    }
    return count;
}

bool gs_view_same_shape(const gradsan_view *first, const gradsan_view *second) {
    return first->rank == second->rank &&
           memcmp(first->shape, second->shape, (size_t)first->rank * sizeof(int64_t)) == 0;
}
