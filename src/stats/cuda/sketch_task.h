/* What the host tells the CUDA kernel that sketches. Shared with it. */
#ifndef GS_STATS_CUDA_SKETCH_TASK_H
#define GS_STATS_CUDA_SKETCH_TASK_H

#include "stats/keyed.h"

/* With a multiple of the folded buckets, each thread meets only one of them. */
#define GS_SKETCH_THREADS (8 * GS_FOLDED_BUCKETS)
#define GS_SKETCH_SPAN ((int64_t)GS_SKETCH_THREADS * 256) /* elements of a block */

typedef struct gs_sketch_task {
    gs_sketch_item item;
    int64_t first_block;
} gs_sketch_task;

/* The kernel's one argument. The pointers are to device memory, and the sketches start at 0. */
typedef struct gs_sketch_launch {
    const gs_sketch_task *tasks;
    int64_t task_count;
    gs_sketch *sketches;
} gs_sketch_launch;

#endif
