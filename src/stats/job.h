/* A comparison laid out for a kernel. Its elements are visited in the order that suits memory, and
 * an "index" counts in that order. Shared with the CUDA kernel. */
#ifndef GS_STATS_JOB_H
#define GS_STATS_JOB_H

#include "stats/sums.h"

/* Maps an index to an offset. The fastest axis comes first, and the rank is at least 1. */
typedef struct gs_walk {
    int64_t rank;
    struct {
        int64_t size, stride;
    } axes[GRADSAN_MAX_RANK];
} gs_walk;

typedef struct gs_operand {
    const char *data;
    gradsan_dtype dtype;
    int32_t size; /* of an element, in bytes */
    gs_walk walk; /* in elements */
} gs_operand;

#define GS_MAX_SIDES 2

/* Each of one or two sides is compared with the reference. */
typedef struct gs_job {
    int64_t count;
    int64_t side_count;
    gs_arithmetic arithmetic[GS_MAX_SIDES];
    gs_operand reference, sides[GS_MAX_SIDES];
    gs_walk positions; /* to row-major positions; its strides are positive */
} gs_job;

GS_SHARED int64_t gs_walk_offset(const gs_walk *walk, int64_t index) {
    int64_t offset = 0;
    int64_t last = walk->rank - 1;
    for (int64_t axis = 0; axis < last; axis++) {
        int64_t outer = index / walk->axes[axis].size;
        offset += (index - outer * walk->axes[axis].size) * walk->axes[axis].stride;
        index = outer;
    }
    return offset + index * walk->axes[last].stride;
}

GS_SHARED bool gs_walk_is_dense(const gs_walk *walk) {
    return walk->rank == 1 && walk->axes[0].stride == 1;
}

/* How many of `wanted` elements from `index` on lie along the fastest axis. */
GS_SHARED int64_t gs_walk_run(const gs_walk *walk, int64_t index, int64_t wanted) {
    int64_t left = walk->axes[0].size - index % walk->axes[0].size;
    return left < wanted ? left : wanted;
}

GS_SHARED const char *gs_operand_address(const gs_operand *operand, int64_t index) {
    return operand->data + gs_walk_offset(&operand->walk, index) * operand->size;
}

GS_SHARED gs_element gs_operand_at(const gs_operand *operand, int64_t index) {
    return gs_element_at(gs_operand_address(operand, index), operand->dtype);
}

GS_SHARED double gs_job_gap(const gs_job *job, int side, int64_t index) {
    return gs_gap(gs_operand_at(&job->sides[side], index), gs_operand_at(&job->reference, index),
                  job->arithmetic[side]);
}

#endif
