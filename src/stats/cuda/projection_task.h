/* What the host tells the CUDA kernel that projects. Shared with it. */
#ifndef GS_STATS_CUDA_PROJECTION_TASK_H
#define GS_STATS_CUDA_PROJECTION_TASK_H

#include "stats/signed.h"

#define GS_PROJECTION_THREADS 256 /* at least GS_SUMS */

/* A block takes `span` elements, which is a multiple of GS_TILE. If the job `is_dense`, its spans
 * are counted from the start of the tile in which it begins. */
typedef struct gs_projection_task {
    gs_projection_job job;
    int64_t first_block, span;
    bool is_dense; /* aligned floats of 16 bits or more, consecutive in memory and in position */
} gs_projection_task;

/* The kernel's one argument. The pointers are to device memory, and the sums start at 0. */
typedef struct gs_projection_launch {
    const gs_projection_task *tasks;
    int64_t task_count;
    gs_projection *sums;
} gs_projection_launch;

#endif
