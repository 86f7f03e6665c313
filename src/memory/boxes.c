/* Which part of an input a part of a value needs. */
#include "memory/planner.h"

static int64_t clamp(int64_t number, int64_t least, int64_t most) {
    return number < least ? least : number > most ? most : number;
}

gs_box gs_whole_box(const gs_value *value) {
    gs_box box = {0};
    for (int32_t axis = 0; axis < value->axes; axis++) {
        box.stop[axis] = value->shape[axis];
    }
    return box;
}

double gs_box_share(const gs_value *value, const gs_box *box) {
    double share = 1;
    for (int32_t axis = 0; axis < value->rank && value->elements; axis++) {
        share *= (double)(box->stop[axis] - box->start[axis]) / (double)value->shape[axis];
    }
    return share;
}

void gs_box_join(const gs_value *value, gs_box *hull, bool empty, const gs_box *box) {
    if (empty) {
        *hull = gs_whole_box(value);
    }
    for (int32_t axis = 0; axis < value->rank; axis++) {
        if (value->uncut >> axis & 1 || value->shape[axis] == 0) {
            continue;
        }
        int64_t start = clamp(box->start[axis], 0, value->shape[axis] - 1);
        int64_t stop = clamp(box->stop[axis], start + 1, value->shape[axis]);
        hull->start[axis] = empty || start < hull->start[axis] ? start : hull->start[axis];
        hull->stop[axis] = empty || stop > hull->stop[axis] ? stop : hull->stop[axis];
    }
}

/* Neighbouring axes, whose elements a reshape keeps together, and a box on them. */
typedef struct group {
    const int64_t *shape;
    gs_box *box;
    int32_t first, end;
    int64_t size;
} group;

/* From the box's first element to its last, in row-major order. */
static void find_span(const group *axes, int64_t span[2]) {
    span[0] = span[1] = 0;
    for (int32_t axis = axes->first; axis < axes->end; axis++) {
        span[0] = span[0] * axes->shape[axis] + axes->box->start[axis];
        span[1] = span[1] * axes->shape[axis] + axes->box->stop[axis] - 1;
    }
}

/* The smallest box that holds the span, and nothing but consecutive elements. Widens the span. */
static void cover(group *axes, int64_t span[2]) {
    int64_t stride = axes->size;
    bool parted = false;
    for (int32_t axis = axes->first; axis < axes->end; axis++) {
        int64_t extent = axes->shape[axis];
        stride /= extent;
        axes->box->start[axis] = parted ? 0 : span[0] / stride % extent;
        axes->box->stop[axis] = parted ? extent : span[1] / stride % extent + 1;
        parted |= axes->box->stop[axis] - axes->box->start[axis] > 1;
    }
    find_span(axes, span);
}

static void match_reshaped(const gs_value *value, gs_box *box, const gs_value *input,
                           gs_box *read) {
    group made = {.shape = value->shape, .box = box};
    group from = {.shape = input->shape, .box = read};
    while (made.end < value->rank && from.end < input->rank) {
        made.size = made.shape[made.first = made.end++];
        from.size = from.shape[from.first = from.end++];
        while (made.size != from.size) {
            group *smaller = made.size < from.size ? &made : &from;
            smaller->size *= smaller->shape[smaller->end++];
        }
        int64_t span[2];
        int64_t length = 0;
        find_span(&made, span);
        do {
            cover(&made, span);
            length = span[1] - span[0];
            cover(&from, span);
        } while (span[1] - span[0] != length);
    }
}

gs_box gs_box_read(const gs_value *value, gs_box *box, const gs_value *input,
                   const gs_reading *reading, bool first_input) {
    gs_box read = gs_whole_box(input);
    if (first_input && (value->flags & GS_VALUE_RESHAPES)) {
        match_reshaped(value, box, input, &read);
        return read;
    }
    for (int32_t axis = 0; axis < input->rank; axis++) {
        int32_t own = reading->axis[axis];
        if (own != GS_NONE) {
            int64_t offset = reading->offset[axis];
            read.start[axis] = clamp(box->start[own] + offset, 0, input->shape[axis]);
            read.stop[axis] = clamp(box->stop[own] + offset, 0, input->shape[axis]);
        }
    }
    return read;
}
