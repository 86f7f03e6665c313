/* Sketches in device memory: a whole list in one launch. */
#include "stats/sketch.h"

#include <stdlib.h>

#include "base/error.h"
#include "stats/cuda/device.h"
#include "stats/cuda/sketch_task.h"

/* The workspace is a copy of `staging`: the tasks, and then the zeroed sketches. */
static bool run(gs_device *device, void *stream, gs_sketch_task *staging, size_t count,
                gs_sketch *sketches, gradsan_error *error) {
    int64_t blocks = 0;
    for (size_t i = 0; i < count; i++) {
        staging[i].first_block = blocks;
        blocks += (staging[i].item.count + GS_SKETCH_SPAN - 1) / GS_SKETCH_SPAN;
        sketches[i] = (gs_sketch){0};
    }
    if (blocks == 0 || blocks > INT32_MAX) {
        return !blocks ||
               gs_fail(error, GRADSAN_BAD_ARGUMENT, "the list is too long for one launch");
    }
    size_t tasks = count * sizeof *staging, results = count * sizeof *sketches;
    char *memory = gs_device_workspace(device, tasks + results, error);
    if (!memory) {
        return false;
    }
    gs_sketch_launch launch = {(const gs_sketch_task *)memory, (int64_t)count,
                               (gs_sketch *)(memory + tasks)};
    gs_grid grid = {(unsigned)blocks, GS_SKETCH_THREADS, &launch};
    return gs_device_run(device, stream, (gs_transfer){memory, staging, tasks + results}, grid,
                         (gs_transfer){sketches, launch.sketches, results}, error);
}

bool gs_sketch_list_cuda(const gs_sketch_item *items, size_t count, gs_sketch *sketches, int device,
                         void *stream, const char *nvrtc, gradsan_error *error) {
    gs_device *entered = gs_sketch_check(items, count, error)
                             ? gs_device_enter(device, GS_CUDA_SKETCH, nvrtc, error)
                             : NULL;
    if (!entered) {
        return false;
    }
    gs_sketch_task *staging = calloc(count + 1, sizeof *staging + sizeof *sketches);
    for (size_t i = 0; staging && i < count; i++) {
        staging[i].item = items[i];
    }
    bool done =
        staging ? run(entered, stream, staging, count, sketches, error) : gs_no_memory(error);
    gs_device_leave(entered);
    free(staging);
    return done;
}
