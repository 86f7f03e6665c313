/* Comparisons in host memory: the chunks of a whole list, shared among threads. */
#include <fenv.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "stats/cpu/chunk.h"
#include "stats/cpu/threads.h"
#include "stats/plan.h"

/* Less work than this does not repay starting a thread. */
#define ELEMENTS_PER_THREAD (4 * GS_CHUNK)

typedef struct queue {
    const gs_kernels *kernels;
    gs_chunk *chunks;
    size_t count;
    atomic_size_t next;
} queue;

/* A thread that finds no memory takes no chunk, and leaves them to the others. */
static void *work(void *argument) {
    queue *shared = argument;
    gs_scratch *scratch = aligned_alloc(_Alignof(gs_scratch), sizeof *scratch);
    while (scratch) {
        size_t index = atomic_fetch_add(&shared->next, 1);
        if (index >= shared->count) {
            break;
        }
        gs_chunk_run(&shared->chunks[index], shared->kernels, scratch);
    }
    free(scratch);
    return NULL;
}

static bool drain(queue *shared, int threads) {
    gs_run_threads(work, shared, threads);
    return atomic_load(&shared->next) >= shared->count;
}

static size_t chunks_in(const gs_job *job) {
    return (size_t)((job->count + GS_CHUNK - 1) / GS_CHUNK);
}

/* Fills the queue, and lowers `threads` to what the work is worth. */
static bool enqueue(queue *shared, const gs_job *jobs, size_t count, int *threads) {
    double elements = 0;
    for (size_t item = 0; item < count; item++) {
        if (__builtin_add_overflow(shared->count, chunks_in(&jobs[item]), &shared->count)) {
            return false;
        }
        elements += (double)jobs[item].count;
    }
    *threads = (int)fmin(*threads, elements / (double)ELEMENTS_PER_THREAD);
    shared->chunks = calloc(shared->count ? shared->count : 1, sizeof(gs_chunk));
    gs_chunk *chunk = shared->chunks;
    for (size_t item = 0; chunk && item < count; item++) {
        for (int64_t start = 0; start < jobs[item].count; start += GS_CHUNK) {
            *chunk++ = (gs_chunk){.job = &jobs[item], .start = start};
        }
    }
    return shared->chunks != NULL;
}

static bool run_jobs(gs_view_pair *list, const gs_job *jobs, size_t count, gradsan_error *error) {
    queue shared = {.kernels = gs_choose_kernels(error)};
    int threads = shared.kernels ? gs_choose_threads(error) : 0;
    if (!threads) {
        return false;
    }
    bool done = enqueue(&shared, jobs, count, &threads) && drain(&shared, threads);
    const gs_chunk *chunks = shared.chunks;
    for (size_t item = 0; done && item < count; item++) {
        for (int side = 0; side < jobs[item].side_count; side++) {
            gs_sums sums = gs_chunks_merge(chunks, chunks_in(&jobs[item]), side);
            gs_finish(&list[item], side, &sums, jobs[item].count);
        }
        chunks += chunks_in(&jobs[item]);
    }
    free(shared.chunks);
    return done || gs_no_memory(error);
}

bool gs_compare_list(gs_view_pair *list, size_t count, gradsan_error *error) {
    gs_job *jobs = gs_plan_list(list, count, error);
    if (!jobs) {
        return false;
    }
    /* The caller may flush subnormal numbers to zero, or trap on the overflows that kernels risk.
     * New threads inherit the environment that is set here. */
    fenv_t callers;
    (void)fegetenv(&callers);
    (void)fesetenv(FE_DFL_ENV);
    bool done = run_jobs(list, jobs, count, error);
    (void)fesetenv(&callers);
    free(jobs);
    return done;
}

bool gradsan_compare(const gradsan_view *value, const gradsan_view *reference, gradsan_stats *stats,
                     gradsan_error *error) {
    if (!value || !reference || !stats) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "value, reference and stats must not be NULL");
    }
    gs_view_pair comparison = {.value = *value, .reference = *reference};
    if (!gs_compare_list(&comparison, 1, error)) {
        return false;
    }
    *stats = comparison.stats;
    return true;
}
