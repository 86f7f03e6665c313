/* A chunk is a thread's unit of work. Its bounds depend on the tensor alone, and chunks are merged
 * in order, so the number of threads never changes a bit of the result. */
#ifndef GS_STATS_CPU_CHUNK_H
#define GS_STATS_CPU_CHUNK_H

#include "stats/cpu/stage.h"

#define GS_BLOCKS_PER_CHUNK 64
#define GS_CHUNK ((int64_t)GS_BLOCK * GS_BLOCKS_PER_CHUNK)

typedef struct gs_chunk_side {
    gs_sums sums;       /* all but the position, which is looked for once, in the end */
    uint64_t peaks;     /* a bit for each block that reaches sums.largest */
    bool needs_float64; /* float32 has overflowed or underflowed, and would again */
} gs_chunk_side;

typedef struct gs_chunk {
    const gs_job *job;
    int64_t start;
    gs_chunk_side sides[GS_MAX_SIDES]; /* the results; start from zeros */
} gs_chunk;

typedef struct gs_scratch {
    gs_stage reference, side;
} gs_scratch;

void gs_chunk_run(gs_chunk *chunk, const gs_kernels *kernels, gs_scratch *scratch);

/* The sums of one side over all the chunks of a job. */
gs_sums gs_chunks_merge(const gs_chunk *chunks, size_t count, int side);

#endif
