/* The kernel that sketches. Each warp sums in buckets of its own, so that few additions collide. */
#include "stats/cuda/sketch_task.h"

#define GS_SKETCH_WARPS ((GS_SKETCH_THREADS + 31) / 32)

GS_SHARED void gs_sketch_span(const gs_sketch_item &item, int64_t start, gradsan_dtype dtype,
                              int64_t size, double *keyed, double &sum, double &squares) {
    int64_t end = item.count - start < GS_SKETCH_SPAN ? item.count : start + GS_SKETCH_SPAN;
    for (int64_t index = start + threadIdx.x; index < end; index += GS_SKETCH_THREADS) {
        uint32_t key = gs_key_at(&item, index);
        double value = gs_sketch_take(&item, index, key, dtype, size);
        sum += value;
        squares += value * value;
        uint32_t bucket = gs_bucket_of(key, &value);
        atomicAdd(&keyed[bucket], value);
    }
}

extern "C" __global__ void gs_sketch_kernel(gs_sketch_launch launch) {
    __shared__ double keyed[GS_SKETCH_WARPS][GS_KEYED_BUCKETS];
    __shared__ double sums[GS_SKETCH_THREADS], squares[GS_SKETCH_THREADS];
    int64_t low = 0; /* the last task that begins at or before this block */
    for (int64_t high = launch.task_count; high - low > 1;) {
        int64_t middle = (low + high) / 2;
        (launch.tasks[middle].first_block <= blockIdx.x ? low : high) = middle;
    }
    const gs_sketch_item item = launch.tasks[low].item;
    int64_t start = (blockIdx.x - launch.tasks[low].first_block) * GS_SKETCH_SPAN;
    for (int i = threadIdx.x; i < GS_SKETCH_WARPS * GS_KEYED_BUCKETS; i += GS_SKETCH_THREADS) {
        keyed[i / GS_KEYED_BUCKETS][i % GS_KEYED_BUCKETS] = 0;
    }
    __syncthreads();
    double sum = 0, square = 0, *own = keyed[threadIdx.x / 32];
    if (item.size == 2) {
        gs_sketch_span(item, start, item.dtype, 2, own, sum, square);
    } else if (item.size == 4) {
        gs_sketch_span(item, start, GRADSAN_FLOAT32, 4, own, sum, square);
    } else {
        gs_sketch_span(item, start, GRADSAN_FLOAT64, 8, own, sum, square);
    }
    sums[threadIdx.x] = sum;
    squares[threadIdx.x] = square;
    __syncthreads();
    gs_sketch *sketch = &launch.sketches[low];
    for (int bucket = threadIdx.x; bucket < GS_KEYED_BUCKETS; bucket += GS_SKETCH_THREADS) {
        double total = 0;
        for (int warp = 0; warp < GS_SKETCH_WARPS; warp++) {
            total += keyed[warp][bucket];
        }
        atomicAdd(&sketch->keyed[bucket], total);
    }
    if (threadIdx.x < GS_FOLDED_BUCKETS) {
        sum = square = 0;
        for (int i = threadIdx.x; i < GS_SKETCH_THREADS; i += GS_FOLDED_BUCKETS) {
            sum += sums[i];
            square += squares[i];
        }
        atomicAdd(&sketch->folded[threadIdx.x], sum);
        atomicAdd(&sketch->squares, square);
    }
}
