/* Each block is tried in the cheapest arithmetic that its dtypes allow. The sums show whether that
 * was enough; if not, the block, now in cache, is done again in float64, and then carefully. */
#include "stats/cpu/chunk.h"

/* A block as it is stored, and as the kernels read it. */
typedef struct staged {
    gs_block stored, plain;
} staged;

static staged stage_block(const gs_operand *operand, int64_t start, int64_t count,
                          const gs_kernels *kernels, gs_stage *stage) {
    gs_block stored = gs_gather(operand, start, count, stage);
    return (staged){stored, gs_convert(&stored, kernels, stage)};
}

static bool try_kernel(const gs_kernels *kernels, bool in_float32, const gs_block *value,
                       const gs_block *reference, gs_quick_sums *quick) {
    gs_kernel *kernel =
        (in_float32 ? kernels->in_float32 : kernels->in_float64)[value->dtype][reference->dtype];
    int64_t count = value->padded;
    *quick = kernel(value->data, reference->data, count);
    return (gs_is_sound(quick->value, count, in_float32) || gs_is_zero(value)) &&
           (gs_is_sound(quick->reference, count, in_float32) || gs_is_zero(reference)) &&
           (gs_is_sound(quick->difference, count, in_float32) || quick->largest == 0);
}

static int64_t count_unequal(const gs_block *value, const gs_block *reference) {
    int64_t unequal = 0;
    for (int64_t offset = 0; offset < value->count * 8; offset += 8) {
        unequal += gs_read64(value->data + offset) != gs_read64(reference->data + offset);
    }
    return unequal;
}

/* Returns the block's largest gap. */
static double add_carefully(gs_sums *sums, const gs_block *value, const gs_block *reference,
                            gs_arithmetic arithmetic) {
    gs_sums block = {0};
    double largest = 0;
    for (int64_t index = 0; index < value->count; index++) {
        double gap = gs_sums_add(
            &block, gs_element_at(value->data + index * value->size, value->dtype),
            gs_element_at(reference->data + index * reference->size, reference->dtype), arithmetic);
        largest = gap > largest ? gap : largest;
    }
    gs_sums_merge(sums, &block);
    return largest;
}

/* Returns the block's largest gap. */
static double add_block(gs_chunk_side *side, const staged *value, const staged *reference,
                        gs_arithmetic arithmetic, const gs_kernels *kernels) {
    gs_quick_sums quick = {0};
    bool done = false;
    if (value->plain.data && reference->plain.data) {
        done = arithmetic == GS_SINGLE && !side->needs_float64 &&
               try_kernel(kernels, true, &value->plain, &reference->plain, &quick);
        if (!done) {
            done = try_kernel(kernels, false, &value->plain, &reference->plain, &quick);
            side->needs_float64 = done;
        }
    }
    if (!done) {
        return add_carefully(&side->sums, &value->stored, &reference->stored, arithmetic);
    }
    gs_sums_add_quick(&side->sums, &quick);
    if (arithmetic == GS_DISCRETE && quick.largest > 0) {
        side->sums.unequal += count_unequal(&value->plain, &reference->plain);
    }
    return gs_round_gap(quick.largest, arithmetic);
}

static int64_t block_length(const gs_job *job, int64_t start) {
    return job->count - start < GS_BLOCK ? job->count - start : GS_BLOCK;
}

void gs_chunk_run(gs_chunk *chunk, const gs_kernels *kernels, gs_scratch *scratch) {
    const gs_job *job = chunk->job;
    int64_t start = chunk->start;
    for (int block = 0; block < GS_BLOCKS_PER_CHUNK && start < job->count; block++) {
        int64_t count = block_length(job, start);
        staged reference = stage_block(&job->reference, start, count, kernels, &scratch->reference);
        for (int index = 0; index < job->side_count; index++) {
            gs_chunk_side *side = &chunk->sides[index];
            staged value = stage_block(&job->sides[index], start, count, kernels, &scratch->side);
            double largest = add_block(side, &value, &reference, job->arithmetic[index], kernels);
            if (largest > side->sums.largest) {
                side->sums.largest = largest;
                side->peaks = 0;
            }
            side->peaks |= (uint64_t)(largest == side->sums.largest) << block;
        }
        start += count;
    }
}

/* Lowers sums->position to the first in a block at which the gap is sums->largest. Positions rise
 * along a run, so most of the search is skipped once one is known. */
static void locate_in_block(gs_sums *sums, const gs_job *job, int side, int64_t start) {
    int64_t end = start + block_length(job, start);
    while (start < end) {
        int64_t run_end = start + gs_walk_run(&job->positions, start, end - start);
        int64_t position = gs_walk_offset(&job->positions, start);
        for (int64_t index = start; index < run_end && position < sums->position; index++) {
            if (gs_job_gap(job, side, index) == sums->largest) {
                sums->position = position;
            }
            position += job->positions.axes[0].stride;
        }
        start = run_end;
    }
}

gs_sums gs_chunks_merge(const gs_chunk *chunks, size_t count, int side) {
    gs_sums total = {0};
    for (size_t index = 0; index < count; index++) {
        gs_sums_merge(&total, &chunks[index].sides[side].sums);
    }
    total.position = GS_NO_POSITION;
    for (size_t index = 0; index < count && total.largest > 0; index++) {
        const gs_chunk *chunk = &chunks[index];
        if (chunk->sides[side].sums.largest == total.largest) {
            for (uint64_t peaks = chunk->sides[side].peaks; peaks; peaks &= peaks - 1) {
                int64_t start = chunk->start + (int64_t)__builtin_ctzll(peaks) * GS_BLOCK;
                locate_in_block(&total, chunk->job, side, start);
            }
        }
    }
    return total;
}
