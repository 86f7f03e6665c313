/* Projections in device memory: a whole list in one launch. */
#include "stats/projection.h"

#include <stdlib.h>

#include "base/error.h"
#include "stats/cuda/device.h"
#include "stats/cuda/projection_task.h"
#include "stats/plan.h"

/* Each block ends with an atomic addition to every sum, so a long list gets long spans. */
#define BLOCKS_PER_MULTIPROCESSOR 16

static bool is_dense(const gs_projection_job *job) {
    const gs_operand *values = &job->values;
    return values->dtype <= GRADSAN_BFLOAT16 && (uintptr_t)values->data % values->size == 0 &&
           gs_walk_is_dense(&values->walk) && gs_walk_is_dense(&job->positions);
}

/* Returns the number of blocks. */
static int64_t cut(const gs_projection_job *jobs, size_t count, int multiprocessors,
                   gs_projection_task *tasks) {
    int64_t tiles = 0, blocks = 0;
    for (size_t i = 0; i < count; i++) {
        tiles += jobs[i].count / GS_TILE;
    }
    int64_t span = (tiles / multiprocessors / BLOCKS_PER_MULTIPROCESSOR + 1) * GS_TILE;
    for (size_t i = 0; i < count; i++) {
        tasks[i] = (gs_projection_task){jobs[i], blocks, span, is_dense(&jobs[i])};
        int64_t lead = tasks[i].is_dense ? jobs[i].first % GS_TILE : 0;
        blocks += jobs[i].count ? (lead + jobs[i].count + span - 1) / span : 0;
    }
    return blocks;
}

/* The workspace is a copy of `staging`: the tasks, and then the zeroed sums. */
static bool run(gs_device *device, void *stream, const gs_projection_job *jobs, size_t count,
                gs_projection_task *staging, gradsan_error *error) {
    int64_t blocks = cut(jobs, count, gs_device_multiprocessors(device), staging);
    if (blocks == 0 || blocks > INT32_MAX) {
        return !blocks ||
               gs_fail(error, GRADSAN_BAD_ARGUMENT, "the list is too long for one launch");
    }
    size_t tasks = count * sizeof *staging, results = count * sizeof(gs_projection);
    char *memory = gs_device_workspace(device, tasks + results, error);
    if (!memory) {
        return false;
    }
    gs_projection_launch launch = {(const gs_projection_task *)memory, (int64_t)count,
                                   (gs_projection *)(memory + tasks)};
    gs_grid grid = {(unsigned)blocks, GS_PROJECTION_THREADS, &launch};
    return gs_device_run(device, stream, (gs_transfer){memory, staging, tasks + results}, grid,
                         (gs_transfer){staging + count, launch.sums, results}, error);
}

bool gs_project_list_cuda(const gs_projected *list, size_t count, uint32_t salt, int device,
                          void *stream, const char *nvrtc, gradsan_error *error) {
    gs_projection_job *jobs = gs_plan_projections(list, count, salt, error);
    gs_device *entered = jobs ? gs_device_enter(device, GS_CUDA_PROJECTION, nvrtc, error) : NULL;
    if (!entered) {
        free(jobs);
        return false;
    }
    gs_projection_task *staging = calloc(count + 1, sizeof *staging + sizeof(gs_projection));
    bool done = staging ? run(entered, stream, jobs, count, staging, error) : gs_no_memory(error);
    gs_device_leave(entered);
    for (size_t i = 0; staging && done && i < count; i++) {
        gs_projection_add(list[i].sum, (const gs_projection *)(staging + count) + i);
    }
    free(staging);
    free(jobs);
    return done;
}
