/* Projections in host memory: the chunks of a whole list, shared among threads. */
#include "stats/projection.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "stats/cpu/kernels.h"
#include "stats/cpu/threads.h"
#include "stats/plan.h"

#define CHUNK (128 * GS_TILE)

/* A shorter run of consecutive elements does not pay for the signs of a tile. */
#define SHORTEST_RUN 128

typedef struct chunk {
    const gs_projection_job *job;
    int64_t start;
    gs_projection sum;
} chunk;

typedef struct queue {
    chunk *chunks;
    size_t count;
    atomic_size_t next;
    void (*project)(chunk *part);
} queue;

/* Consecutive positions, and the address of the first one's element. */
typedef struct run {
    const char *data;
    int64_t position, count;
} run;

static void add_carefully(chunk *part, int64_t index, int64_t count) {
    const gs_projection_job *job = part->job;
    for (int64_t end = index + count; index < end; index++) {
        double value = gs_operand_at(&job->values, index).real;
        int sum =
            gs_project_one(job->salt, job->first + gs_walk_offset(&job->positions, index), &value);
        part->sum.sums[sum] += value;
    }
}

/* Of float32 or bfloat16 elements within one tile. The compiler makes vectors of the inner loop.
 * False if a sum is not finite; nothing has been added then. */
static inline __attribute__((always_inline)) bool add_quickly(chunk *part, run within, int size) {
    uint32_t signs[GS_BUCKETS];
    float sums[GS_BUCKETS] = {0};
    for (uint32_t bucket = 0; bucket < GS_BUCKETS; bucket++) {
        signs[bucket] = gs_signs(part->job->salt, within.position / GS_TILE, bucket);
    }
    int first = (int)(within.position % GS_TILE), end = first + (int)within.count;
    for (int row = first / GS_BUCKETS; row * GS_BUCKETS < end; row++) {
        int origin = row * GS_BUCKETS, from = first > origin ? first - origin : 0;
        int length = (end - origin < GS_BUCKETS ? end - origin : GS_BUCKETS) - from;
        const char *at = within.data + (ptrdiff_t)(origin + from - first) * size;
        for (ptrdiff_t i = 0; i < length; i++) {
            uint32_t bits =
                size == 2 ? (uint32_t)gs_read16(at + 2 * i) << 16 : gs_read32(at + 4 * i);
            sums[from + i] += gs_float_from_bits(bits ^ signs[from + i] >> row << 31);
        }
    }
    int spoiled = 0;
    for (int bucket = 0; bucket < GS_BUCKETS; bucket++) {
        spoiled |= !(fabsf(sums[bucket]) <= 0x1.fffffep127F);
    }
    for (int bucket = 0; !spoiled && bucket < GS_BUCKETS; bucket++) {
        part->sum.sums[bucket] += sums[bucket];
    }
    return !spoiled;
}

static inline __attribute__((always_inline)) void project(chunk *part) {
    const gs_projection_job *job = part->job;
    const gs_operand *values = &job->values;
    bool is_narrow = values->dtype == GRADSAN_BFLOAT16;
    bool has_runs = values->walk.axes[0].stride == 1 && job->positions.axes[0].stride == 1 &&
                    (is_narrow || values->dtype == GRADSAN_FLOAT32);
    int64_t end = job->count - part->start < CHUNK ? job->count : part->start + CHUNK;
    for (int64_t index = part->start; index < end;) {
        run next = {gs_operand_address(values, index),
                    job->first + gs_walk_offset(&job->positions, index), end - index};
        if (has_runs) {
            int64_t left = GS_TILE - next.position % GS_TILE;
            next.count = gs_walk_run(&values->walk, index, left < next.count ? left : next.count);
            next.count = gs_walk_run(&job->positions, index, next.count);
        }
        bool done = has_runs && next.count >= SHORTEST_RUN &&
                    (is_narrow ? add_quickly(part, next, 2) : add_quickly(part, next, 4));
        if (!done) {
            add_carefully(part, index, next.count);
        }
        index += next.count;
    }
}

static void project_portably(chunk *part) {
    project(part);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void project_with_avx2(chunk *part) {
    project(part);
}
#endif

static void *work(void *argument) {
    queue *shared = argument;
    for (size_t index = 0; (index = atomic_fetch_add(&shared->next, 1)) < shared->count;) {
        shared->project(&shared->chunks[index]);
    }
    return NULL;
}

bool gs_project_list(const gs_projected *list, size_t count, uint32_t salt, gradsan_error *error) {
    const gs_kernels *kernels = gs_choose_kernels(error);
    int threads = kernels ? gs_choose_threads(error) : 0;
    gs_projection_job *jobs = threads ? gs_plan_projections(list, count, salt, error) : NULL;
    if (!jobs) {
        return false;
    }
    queue shared = {.project = project_portably};
#ifdef __x86_64__
    shared.project = kernels == &gs_kernels_portable ? project_portably : project_with_avx2;
#endif
    double elements = 0;
    for (size_t i = 0; i < count; i++) {
        shared.count += (size_t)((jobs[i].count + CHUNK - 1) / CHUNK);
        elements += (double)jobs[i].count;
    }
    chunk *part = shared.chunks = calloc(shared.count + 1, sizeof *part);
    for (size_t i = 0; part && i < count; i++) {
        for (int64_t start = 0; start < jobs[i].count; start += CHUNK, part++) {
            part->job = &jobs[i];
            part->start = start;
        }
    }
    if (part) {
        gs_run_threads(work, &shared, (int)fmin(threads, elements / (double)CHUNK));
    }
    for (size_t i = 0; part && i < shared.count; i++) {
        gs_projection_add(list[shared.chunks[i].job - jobs].sum, &shared.chunks[i].sum);
    }
    bool done = part || gs_no_memory(error);
    free(shared.chunks);
    free(jobs);
    return done;
}
