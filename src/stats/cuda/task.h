/* What the host tells the CUDA kernel. Shared with it. */
#ifndef GS_STATS_CUDA_TASK_H
#define GS_STATS_CUDA_TASK_H

#include "stats/job.h"

#define GS_CUDA_THREADS 256     /* in a block */
#define GS_CUDA_BLOCKS_PER_SM 3 /* which leaves each thread 80 registers */
#define GS_CUDA_GROUP 4         /* consecutive elements that a thread loads at once */
#define GS_CUDA_ROW ((int64_t)GS_CUDA_THREADS * GS_CUDA_GROUP)

/* A job cut into `parts` of `span` elements, with a block for each part and side. The two sides of
 * a part are neighbours in the grid, so that the second finds the reference in the L2 cache. */
typedef struct gs_cuda_task {
    gs_job job;
    int64_t first_block;
    int64_t parts;
    int64_t span; /* a multiple of GS_CUDA_ROW */
} gs_cuda_task;

/* The kernel's one argument. The pointers are to device memory. */
typedef struct gs_cuda_launch {
    const gs_cuda_task *tasks;
    int64_t task_count;
    uint32_t *finished; /* blocks, for each task and side; starts at 0 */
    gs_sums *partials;  /* for each block */
    gs_sums *results;   /* for each task and side */
} gs_cuda_launch;

/* Whether its groups can be loaded whole. */
GS_SHARED bool gs_suits_quick_pass(const gs_operand *operand) {
    uint64_t alignment = operand->size == 2 ? 8 : 16;
    return operand->dtype <= GRADSAN_BFLOAT16 && gs_walk_is_dense(&operand->walk) &&
           ((uint64_t)operand->data & (alignment - 1)) == 0;
}

#endif
