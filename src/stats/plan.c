#include "stats/plan.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "tensor/dtype.h"
#include "tensor/view.h"

/* The axes longer than 1, fastest first. */
typedef struct axis_order {
    int count;
    int axes[GRADSAN_MAX_RANK];
} axis_order;

typedef struct shape_text {
    char text[GRADSAN_MAX_RANK * 22];
} shape_text;

static shape_text describe_shape(const gradsan_view *view) {
    shape_text shape = {""};
    for (int axis = 0; axis < view->rank; axis++) {
        size_t used = strlen(shape.text);
        (void)snprintf(shape.text + used, sizeof shape.text - used, "%s%lld", axis ? ", " : "",
                       (long long)view->shape[axis]);
    }
    return shape;
}

static bool check_side(const gradsan_view *side, const char *name, const gradsan_view *reference,
                       gradsan_error *error) {
    if (!gs_view_check(side, name, error)) {
        return false;
    }
    if (gs_view_same_shape(side, reference)) {
        return true;
    }
    shape_text found = describe_shape(side);
    shape_text expected = describe_shape(reference);
    return gs_fail(error, GRADSAN_BAD_ARGUMENT,
                   "the %s has shape [%s], but the reference has shape [%s]", name, found.text,
                   expected.text);
}

/* By what a step along each of the view's axes costs. */
static axis_order order_axes(const gradsan_view *view, const int64_t *costs) {
    axis_order order = {0};
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        if (view->shape[axis] > 1) {
            int slot = order.count++;
            for (; slot > 0 && costs[order.axes[slot - 1]] > costs[axis]; slot--) {
                order.axes[slot] = order.axes[slot - 1];
            }
            order.axes[slot] = axis;
        }
    }
    return order;
}

/* Short steps go first, so tensors that share a permutation are read straight through. */
static axis_order order_of(const gs_view_pair *pair) {
    int64_t costs[GRADSAN_MAX_RANK] = {0};
    for (int axis = 0; axis < pair->reference.rank; axis++) {
        if (pair->reference.shape[axis] > 1) {
            costs[axis] = llabs(pair->value.strides[axis]) + llabs(pair->reference.strides[axis]) +
                          (pair->has_other ? llabs(pair->other.strides[axis]) : 0);
        }
    }
    return order_axes(&pair->reference, costs);
}

static gs_walk make_walk(const axis_order *order, const int64_t *shape, const int64_t *strides) {
    gs_walk walk = {.rank = 1, .axes = {{1, 1}}};
    int64_t last = -1;
    for (int slot = 0; slot < order->count; slot++) {
        int axis = order->axes[slot];
        if (last >= 0 && strides[axis] == walk.axes[last].size * walk.axes[last].stride) {
            walk.axes[last].size *= shape[axis];
        } else {
            last++;
            walk.axes[last].size = shape[axis];
            walk.axes[last].stride = strides[axis];
            walk.rank = last + 1;
        }
    }
    return walk;
}

static gs_operand make_operand(const axis_order *order, const gradsan_view *view) {
    return (gs_operand){view->data, view->dtype, gs_dtype(view->dtype)->size,
                        make_walk(order, view->shape, view->strides)};
}

static gs_walk row_major_walk(const axis_order *order, const gradsan_view *view) {
    int64_t strides[GRADSAN_MAX_RANK] = {0};
    int64_t stride = 1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= view->shape[axis];
    }
    return make_walk(order, view->shape, strides);
}

static gs_arithmetic arithmetic_for(gradsan_dtype side, gradsan_dtype reference) {
    const gs_dtype_traits *first = gs_dtype(side);
    const gs_dtype_traits *second = gs_dtype(reference);
    if (first->is_complex || second->is_complex) {
        return GS_COMPLEX;
    }
    if (!first->digits && !second->digits) {
        return GS_DISCRETE;
    }
    bool single = first->digits && second->digits && first->size <= 4 && second->size <= 4;
    return single ? GS_SINGLE : GS_DOUBLE;
}

static bool plan(const gs_view_pair *comparison, gs_job *job, gradsan_error *error) {
    const gradsan_view *reference = &comparison->reference;
    if (!gs_view_check(reference, "reference", error) ||
        !check_side(&comparison->value, "value", reference, error) ||
        (comparison->has_other &&
         !check_side(&comparison->other, "other value", reference, error))) {
        return false;
    }
    *job = (gs_job){.count = gs_view_count(reference), .side_count = comparison->has_other ? 2 : 1};
    if (job->count == 0) {
        return true;
    }
    axis_order order = order_of(comparison);
    job->reference = make_operand(&order, reference);
    job->positions = row_major_walk(&order, reference);
    for (int side = 0; side < job->side_count; side++) {
        const gradsan_view *view = side ? &comparison->other : &comparison->value;
        job->sides[side] = make_operand(&order, view);
        job->arithmetic[side] = arithmetic_for(view->dtype, reference->dtype);
    }
    return true;
}

gs_job *gs_plan_list(const gs_view_pair *list, size_t count, gradsan_error *error) {
    gs_job *jobs = calloc(count ? count : 1, sizeof *jobs);
    if (!jobs) {
        gs_no_memory(error);
    }
    for (size_t item = 0; jobs && item < count; item++) {
        if (!plan(&list[item], &jobs[item], error)) {
            free(jobs);
            return NULL;
        }
    }
    return jobs;
}

static bool plan_piece(const gs_projected *piece, gs_projection_job *job, gradsan_error *error) {
    const gradsan_view *view = &piece->view;
    if (!gs_view_check(view, "tensor", error)) {
        return false;
    }
    if (gs_dtype(view->dtype)->is_complex || piece->first < 0 || !piece->sum) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT,
                       "a projection needs a real tensor, a position and a sum");
    }
    axis_order order = order_axes(view, piece->steps);
    if (order.count && piece->steps[order.axes[0]] < 1) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "the positions of a projection must differ");
    }
    job->values = make_operand(&order, view);
    job->positions = make_walk(&order, view->shape, piece->steps);
    job->first = piece->first;
    job->count = gs_view_count(view);
    return true;
}

gs_projection_job *gs_plan_projections(const gs_projected *list, size_t count, uint32_t salt,
                                       gradsan_error *error) {
    gs_projection_job *jobs = calloc(count + 1, sizeof *jobs);
    if (!jobs) {
        gs_no_memory(error);
    }
    for (size_t i = 0; jobs && i < count; i++) {
        jobs[i].salt = gs_mix(salt);
        if (!plan_piece(&list[i], &jobs[i], error)) {
            free(jobs);
            return NULL;
        }
    }
    return jobs;
}
