/* The kernel that projects. In a dense job, each thread sums one bucket. */
#include "stats/cuda/projection_task.h"

GS_SHARED float gs_number_of(uint16_t bits, bool is_float16) {
    return is_float16 ? gs_from_float16(bits) : gs_float_from_bits((uint32_t)bits << 16);
}

GS_SHARED float gs_number_of(uint32_t bits, bool) {
    return gs_float_from_bits(bits);
}

GS_SHARED double gs_number_of(uint64_t bits, bool) {
    return gs_double_from_bits(bits);
}

GS_SHARED void gs_add_carefully(const gs_projection_job &job, int64_t index, double *sums) {
    double value = gs_operand_at(&job.values, index).real;
    int sum = gs_project_one(job.salt, job.first + gs_walk_offset(&job.positions, index), &value);
    atomicAdd(&sums[sum], value);
}

/* A tile's loads are all issued before the first is used. */
template <typename word, typename real>
GS_SHARED void gs_add_tiles(const gs_projection_task &task, int64_t part, double *sums) {
    const word *words = (const word *)task.job.values.data;
    const bool is_float16 = task.job.values.dtype == GRADSAN_FLOAT16;
    const int64_t first = task.job.first, count = task.job.count, tiles = task.span / GS_TILE;
    const int64_t first_tile = first / GS_TILE + part * tiles;
    const uint32_t salt = task.job.salt;
    double total = 0;
    for (int64_t tile = first_tile; tile < first_tile + tiles; tile++) {
        int64_t index = tile * GS_TILE + threadIdx.x - first;
        if (index >= count) {
            break;
        }
        real sum = 0;
        bool is_whole = index >= 0 && index + GS_TILE - GS_BUCKETS < count;
        if (is_whole) {
            word loaded[GS_TILE_ROWS];
#pragma unroll
            for (int row = 0; row < GS_TILE_ROWS; row++) {
                loaded[row] = __ldg(words + index + row * GS_BUCKETS);
            }
            uint32_t signs = gs_signs(salt, tile, threadIdx.x);
#pragma unroll
            for (int row = 0; row < GS_TILE_ROWS; row++) {
                real value = gs_number_of(loaded[row], is_float16);
                sum += signs >> row & 1 ? -value : value;
            }
        }
        if (is_whole && gs_is_finite(sum)) {
            total += sum;
            continue;
        }
#pragma unroll 1
        for (int row = 0; row < GS_TILE_ROWS; row++, index += GS_BUCKETS) {
            if (index >= 0 && index < count) {
                gs_add_carefully(task.job, index, sums);
            }
        }
    }
    atomicAdd(&sums[threadIdx.x], total);
}

extern "C" __global__ void __launch_bounds__(GS_PROJECTION_THREADS)
    gs_projection_kernel(gs_projection_launch launch) {
    __shared__ double sums[GS_SUMS];
    int64_t low = 0; /* the last task that begins at or before this block */
    for (int64_t high = launch.task_count; high - low > 1;) {
        int64_t middle = (low + high) / 2;
        (launch.tasks[middle].first_block <= blockIdx.x ? low : high) = middle;
    }
    const gs_projection_task &task = launch.tasks[low];
    int64_t part = blockIdx.x - task.first_block;
    if (threadIdx.x < GS_SUMS) {
        sums[threadIdx.x] = 0;
    }
    __syncthreads();
    if (!task.is_dense) {
        int64_t start = part * task.span;
        int64_t end = task.job.count - start < task.span ? task.job.count : start + task.span;
        for (int64_t index = start + threadIdx.x; index < end; index += GS_PROJECTION_THREADS) {
            gs_add_carefully(task.job, index, sums);
        }
    } else if (threadIdx.x < GS_BUCKETS && task.job.values.size == 2) {
        gs_add_tiles<uint16_t, float>(task, part, sums);
    } else if (threadIdx.x < GS_BUCKETS && task.job.values.size == 4) {
        gs_add_tiles<uint32_t, float>(task, part, sums);
    } else if (threadIdx.x < GS_BUCKETS) {
        gs_add_tiles<uint64_t, double>(task, part, sums);
    }
    __syncthreads();
    if (threadIdx.x < GS_SUMS) {
        atomicAdd(&launch.sums[low].sums[threadIdx.x], sums[threadIdx.x]);
    }
}
