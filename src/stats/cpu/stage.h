/* Presenting a block of any tensor to the kernels. A dense block of their dtypes is read in place.
 */
#ifndef GS_STATS_CPU_STAGE_H
#define GS_STATS_CPU_STAGE_H

#include "stats/cpu/kernels.h"
#include "stats/job.h"

/* Room for one block. Offsets that are multiples of a cache line keep vector loads whole. */
typedef struct gs_stage {
    _Alignas(64) char gathered[GS_BLOCK * 16];
    _Alignas(64) char converted[GS_BLOCK * 8];
} gs_stage;

/* Consecutive elements, followed by zeros up to `padded`, a multiple of GS_GRAIN. */
typedef struct gs_block {
    const char *data;
    gradsan_dtype dtype;
    int64_t size; /* of an element */
    int64_t count, padded;
} gs_block;

gs_block gs_gather(const gs_operand *operand, int64_t start, int64_t count, gs_stage *stage);

/* The block in a dtype that kernels read; with NULL data if none holds its values exactly. */
gs_block gs_convert(const gs_block *block, const gs_kernels *kernels, gs_stage *stage);

/* Whether a converted block holds only zeros, of either sign. */
bool gs_is_zero(const gs_block *block);

#endif
