/* A CUDA device with a kernel loaded, in its primary context, which is the one PyTorch uses. */
#ifndef GS_STATS_CUDA_DEVICE_H
#define GS_STATS_CUDA_DEVICE_H

#include "stats/cuda/compile.h"

typedef struct gs_device gs_device;

/* Gives the calling thread sole use of a device until gs_device_leave. The first call for a device
 * and a kernel compiles that. NULL on failure. */
gs_device *gs_device_enter(int ordinal, gs_cuda_kernel kernel, const char *nvrtc,
                           gradsan_error *error);
void gs_device_leave(gs_device *device);

/* Pins host memory for fast transfers or, with a `size` of 0, unpins it. Unlike a failure in CUDA's
 * runtime, one here leaves no error behind for the program's next launch to find. */
bool gs_device_pin(int ordinal, void *memory, size_t size);

int gs_device_multiprocessors(const gs_device *device);

/* At least `size` bytes of device memory, which the device keeps for the next call. */
char *gs_device_workspace(gs_device *device, size_t size, gradsan_error *error);

typedef struct gs_transfer {
    void *to;
    const void *from;
    size_t size;
} gs_transfer;

typedef struct gs_grid {
    unsigned blocks, threads;
    void *argument; /* the kernel's only one */
} gs_grid;

/* Queues an upload, the entered kernel and a download on `stream`, and waits for them. */
bool gs_device_run(gs_device *device, void *stream, gs_transfer upload, gs_grid grid,
                   gs_transfer download, gradsan_error *error);

#endif
