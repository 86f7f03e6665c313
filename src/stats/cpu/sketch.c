/* Sketches in host memory: the chunks of a whole list, shared among threads. */
#include "stats/sketch.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "stats/cpu/kernels.h"
#include "stats/cpu/threads.h"

#define CHUNK ((int64_t)GS_FOLDED_BUCKETS << 14)

typedef struct chunk {
    const gs_sketch_item *item;
    int64_t start;
    gs_sketch sketch;
} chunk;

typedef struct queue {
    chunk *chunks;
    size_t count;
    atomic_size_t next;
} queue;

static inline __attribute__((always_inline)) void sketch_as(chunk *part, gradsan_dtype dtype,
                                                            int64_t size) {
    const gs_sketch_item item = *part->item;
    int64_t end = item.count - part->start < CHUNK ? item.count : part->start + CHUNK;
    gs_sketch sums = {0};
    double squares = 0;
    for (int64_t index = part->start, fold = 0; index < end; index++) {
        uint32_t key = gs_key_at(&item, index);
        double value = gs_sketch_take(&item, index, key, dtype, size);
        squares += value * value;
        sums.folded[fold] += value;
        fold = fold + 1 == GS_FOLDED_BUCKETS ? 0 : fold + 1;
        uint32_t bucket = gs_bucket_of(key, &value);
        sums.keyed[bucket] += value;
    }
    sums.squares = squares;
    part->sketch = sums;
}

static void *work(void *argument) {
    queue *shared = argument;
    for (size_t index = 0; (index = atomic_fetch_add(&shared->next, 1)) < shared->count;) {
        chunk *part = &shared->chunks[index];
        if (part->item->dtype == GRADSAN_FLOAT32) {
            sketch_as(part, GRADSAN_FLOAT32, sizeof(float));
        } else if (part->item->dtype == GRADSAN_BFLOAT16) {
            sketch_as(part, GRADSAN_BFLOAT16, sizeof(uint16_t));
        } else {
            sketch_as(part, part->item->dtype, part->item->size);
        }
    }
    return NULL;
}

bool gs_sketch_list(const gs_sketch_item *items, size_t count, gs_sketch *sketches,
                    gradsan_error *error) {
    int threads = gs_sketch_check(items, count, error) ? gs_choose_threads(error) : 0;
    if (!threads) {
        return false;
    }
    queue shared = {0};
    double elements = 0;
    for (size_t i = 0; i < count; i++) {
        shared.count += (size_t)((items[i].count + CHUNK - 1) / CHUNK);
        elements += (double)items[i].count;
    }
    chunk *part = shared.chunks = calloc(shared.count + 1, sizeof *part);
    if (!part) {
        return gs_no_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        sketches[i] = (gs_sketch){0};
        for (int64_t start = 0; start < items[i].count; start += CHUNK, part++) {
            part->item = &items[i];
            part->start = start;
        }
    }
    gs_run_threads(work, &shared, (int)fmin(threads, elements / (double)CHUNK));
    for (const chunk *each = shared.chunks; each < part; each++) {
        gs_sketch_add(&sketches[each->item - items], &each->sketch, 0);
    }
    free(shared.chunks);
    return true;
}
