/* Comparisons in device memory: a list is cut into blocks, and all run in one launch. */
#include <stdlib.h>

#include "base/error.h"
#include "stats/cuda/device.h"
#include "stats/cuda/task.h"
#include "stats/plan.h"

/* A part with fewer rows spends more time merging than reading. The careful path waits for each
 * element in turn, so it gains from more blocks sooner. */
#define FEWEST_QUICK_ROWS 32
#define FEWEST_CAREFUL_ROWS 4

/* A long job fills the device this many times over: enough to even out the multiprocessors, and
 * few enough for one block to merge the parts quickly. */
#define WAVES 4

#define ALIGNMENT 256

static int64_t divide_up(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit;
}

static size_t aligned(size_t size) {
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

/* Returns the number of blocks. */
static int64_t cut(const gs_job *jobs, size_t count, int multiprocessors, gs_cuda_task *tasks) {
    int64_t most_parts = (int64_t)multiprocessors * GS_CUDA_BLOCKS_PER_SM * WAVES;
    int64_t blocks = 0;
    for (size_t item = 0; item < count; item++) {
        const gs_job *job = &jobs[item];
        bool quick = gs_suits_quick_pass(&job->sides[0]) && gs_suits_quick_pass(&job->reference);
        int64_t fewest = quick ? FEWEST_QUICK_ROWS : FEWEST_CAREFUL_ROWS;
        int64_t rows = divide_up(divide_up(job->count, GS_CUDA_ROW), most_parts);
        int64_t span = (rows < fewest ? fewest : rows) * GS_CUDA_ROW;
        tasks[item] = (gs_cuda_task){*job, blocks, divide_up(job->count, span), span};
        blocks += tasks[item].parts * job->side_count;
    }
    return blocks;
}

/* The workspace begins with a copy of `staging`: tasks, then counters and results, both zeroed. */
typedef struct layout {
    size_t finished, results, partials; /* offsets */
} layout;

static layout lay_out(size_t count) {
    layout at = {.finished = aligned(count * sizeof(gs_cuda_task))};
    at.results = at.finished + aligned(count * GS_MAX_SIDES * sizeof(uint32_t));
    at.partials = at.results + aligned(count * GS_MAX_SIDES * sizeof(gs_sums));
    return at;
}

static bool run_jobs(gs_device *device, void *stream, const gs_job *jobs, size_t count,
                     char *staging, gradsan_error *error) {
    layout at = lay_out(count);
    int64_t blocks = cut(jobs, count, gs_device_multiprocessors(device), (gs_cuda_task *)staging);
    if (blocks == 0) {
        return true;
    }
    if (blocks > INT32_MAX) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "the list is too long for one launch");
    }
    char *memory =
        gs_device_workspace(device, at.partials + (size_t)blocks * sizeof(gs_sums), error);
    if (!memory) {
        return false;
    }
    gs_cuda_launch launch = {.tasks = (const gs_cuda_task *)memory,
                             .task_count = (int64_t)count,
                             .finished = (uint32_t *)(memory + at.finished),
                             .partials = (gs_sums *)(memory + at.partials),
                             .results = (gs_sums *)(memory + at.results)};
    gs_transfer upload = {memory, staging, at.partials};
    gs_transfer download = {staging + at.results, launch.results, at.partials - at.results};
    return gs_device_run(device, stream, upload,
                         (gs_grid){(unsigned)blocks, GS_CUDA_THREADS, &launch}, download, error);
}

bool gs_compare_list_cuda(gs_view_pair *list, size_t count, int device, void *stream,
                          const char *nvrtc, gradsan_error *error) {
    gs_job *jobs = gs_plan_list(list, count, error);
    gs_device *entered = jobs ? gs_device_enter(device, GS_CUDA_COMPARE, nvrtc, error) : NULL;
    if (!entered) {
        free(jobs);
        return false;
    }
    layout at = lay_out(count);
    char *staging = calloc(at.partials + 1, 1);
    bool done =
        staging ? run_jobs(entered, stream, jobs, count, staging, error) : gs_no_memory(error);
    gs_device_leave(entered);
    for (size_t item = 0; done && item < count; item++) {
        const gs_sums *sums = (const gs_sums *)(staging + at.results) + item * GS_MAX_SIDES;
        for (int side = 0; side < jobs[item].side_count; side++) {
            gs_finish(&list[item], side, &sums[side], jobs[item].count);
        }
    }
    free(staging);
    free(jobs);
    return done;
}
