/* The CUDA kernel: one launch compares a whole list. Each block writes the sums of its part, and
 * the block that finishes a job last merges them in a fixed order, so the result repeats exactly.
 */
#ifndef GS_STATS_CUDA_KERNEL_CUH
#define GS_STATS_CUDA_KERNEL_CUH

#include "stats/cuda/quick.cuh"

/* The extra word spreads neighbouring slots over the banks of shared memory. */
struct slot {
    gs_sums sums;
    int64_t padding;
};

struct block_memory {
    slot slots[GS_CUDA_THREADS / 2];
    uint32_t peak; /* the high word of the largest gap, which orders gaps as they do */
    bool is_last;
};

/* Leaves the block's total in thread 0. */
GS_SHARED void merge_threads(gs_sums *sums, block_memory *shared) {
    const int thread = (int)threadIdx.x;
#pragma unroll 1
    for (int half = GS_CUDA_THREADS / 2; half > 0; half /= 2) {
        if (thread >= half && thread < 2 * half) {
            shared->slots[thread - half].sums = *sums;
        }
        __syncthreads();
        if (thread < half) {
            gs_sums_merge(sums, &shared->slots[thread].sums);
        }
        __syncthreads();
    }
}

/* The index that follows `index` in its column. */
GS_SHARED int64_t next_in_column(int64_t index) {
    return (index + 1) % GS_CUDA_GROUP ? index + 1 : index + 1 - GS_CUDA_GROUP + GS_CUDA_ROW;
}

GS_SHARED void add_carefully(gs_sums *sums, const gs_job *job, int side, int64_t first,
                             int64_t end) {
#pragma unroll 1
    for (int64_t index = first; index < end; index = next_in_column(index)) {
        double gap = gs_sums_add(sums, gs_operand_at(&job->sides[side], index),
                                 gs_operand_at(&job->reference, index), job->arithmetic[side]);
        if (gap > 0 && gap >= sums->largest) {
            gs_note_gap(sums, gap, gs_walk_offset(&job->positions, index));
        }
    }
}

/* The first position in a column of the largest gap that its quick pass saw. */
GS_SHARED int64_t locate(const gs_job *job, int side, column mine, const quick_result *quick) {
    int last_row = gs_walk_is_dense(&job->positions) ? quick->first_peak : quick->last_peak;
    int64_t end = mine.first + last_row * GS_CUDA_ROW + GS_CUDA_GROUP;
    int64_t first = GS_NO_POSITION;
#pragma unroll 1
    for (int64_t index = mine.first + quick->first_peak * GS_CUDA_ROW; index < end;
         index = next_in_column(index)) {
        if (gs_job_gap(job, side, index) == quick->sums.largest) {
            int64_t position = gs_walk_offset(&job->positions, index);
            first = position < first ? position : first;
        }
    }
    return first;
}

GS_SHARED uint32_t high_word(double number) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return (uint32_t)(bits >> 32);
}

/* Leaves the sums of the elements from `start` to `end` in thread 0. */
GS_SHARED gs_sums sum_part(const gs_job *job, int side, int64_t start, int64_t end,
                           block_memory *shared) {
    int64_t first = start + (int64_t)threadIdx.x * GS_CUDA_GROUP;
    column mine = {first, (int)((end - first - GS_CUDA_GROUP + GS_CUDA_ROW) / GS_CUDA_ROW)};
    quick_result quick = {};
    bool was_quick = try_quick_pass(job, side, mine, &quick);

    /* Only the threads that may hold the block's largest gap go back to see where it was. */
    uint32_t peak = was_quick ? high_word(quick.sums.largest) : 0;
    atomicMax(&shared->peak, peak);
    __syncthreads();
    bool may_hold = was_quick && quick.sums.largest > 0 && peak == shared->peak;
    int64_t position = may_hold ? locate(job, side, mine, &quick) : GS_NO_POSITION;

    gs_sums sums = {};
    if (was_quick) {
        gs_sums_add_quick(&sums, &quick.sums);
        gs_note_gap(&sums, quick.sums.largest, position);
        first += mine.rows * GS_CUDA_ROW; /* at most a group that is cut short remains */
    }
    add_carefully(&sums, job, side, first, end);
    merge_threads(&sums, shared);
    return sums;
}

/* The last task that starts at or before this block. Tasks with no blocks are never that. */
GS_SHARED int64_t find_task(const gs_cuda_launch *launch) {
    int64_t low = 0;
    int64_t high = launch->task_count;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        bool started = launch->tasks[middle].first_block <= (int64_t)blockIdx.x;
        low = started ? middle : low;
        high = started ? high : middle;
    }
    return low;
}

extern "C" __global__ void __launch_bounds__(GS_CUDA_THREADS, GS_CUDA_BLOCKS_PER_SM)
    gs_compare_kernel(const gs_cuda_launch launch) {
    __shared__ block_memory shared;
    if (threadIdx.x == 0) {
        shared.peak = 0;
    }
    __syncthreads();
    const int64_t task_index = find_task(&launch);
    const gs_cuda_task *task = &launch.tasks[task_index];
    const int sides = (int)task->job.side_count;
    const int block = (int)(blockIdx.x - task->first_block);
    const int side = block % sides;
    const int64_t start = block / sides * task->span;
    const int64_t end = task->job.count - start < task->span ? task->job.count : start + task->span;
    const int64_t result = task_index * GS_MAX_SIDES + side;

    gs_sums sums = sum_part(&task->job, side, start, end, &shared);
    if (threadIdx.x == 0) {
        launch.partials[blockIdx.x] = sums;
        __threadfence(); /* Whoever sees this block counted also sees its sums. */
        shared.is_last = atomicAdd(&launch.finished[result], 1U) == task->parts - 1;
        __threadfence();
    }
    __syncthreads();
    if (shared.is_last) {
        gs_sums total = {};
#pragma unroll 1
        for (int64_t part = threadIdx.x; part < task->parts; part += GS_CUDA_THREADS) {
            gs_sums_merge(&total, &launch.partials[task->first_block + part * sides + side]);
        }
        merge_threads(&total, &shared);
        if (threadIdx.x == 0) {
            launch.results[result] = total;
        }
    }
}

#endif
