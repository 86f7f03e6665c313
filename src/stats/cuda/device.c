#include "stats/cuda/device.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/library.h"

#define MAX_DEVICES 64
#define SMALLEST_WORKSPACE ((size_t)2 << 20)

/* Numbers from cuda.h. */
enum { OUT_OF_MEMORY = 2 };
enum { PINNED_FOR_EVERY_CONTEXT = 1 };
enum { MULTIPROCESSOR_COUNT = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

struct gs_device {
    pthread_mutex_t lock;
    void *context, *kernels[GS_CUDA_KERNELS];
    gs_cuda_kernel entered;
    int multiprocessors, architecture;
    uint64_t workspace;
    size_t workspace_size;
};

static struct {
    int (*init)(unsigned flags);
    int (*describe)(int status, const char **text);
    int (*get_device)(int *handle, int ordinal);
    int (*get_attribute)(int *value, int attribute, int handle);
    int (*retain_context)(void **context, int handle);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*load_module)(void **module, const void *image);
    int (*get_function)(void **function, void *module, const char *name);
    int (*allocate)(uint64_t *address, size_t size);
    int (*release)(uint64_t address);
    int (*upload)(uint64_t to, const void *from, size_t size, void *stream);
    int (*download)(void *to, uint64_t from, size_t size, void *stream);
    int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                  void *stream, void **arguments, void **extra);
    int (*wait)(void *stream);
    int (*pin)(void *memory, size_t size, unsigned flags);
    int (*unpin)(void *memory);
} driver;

static gs_device devices[MAX_DEVICES];
static pthread_once_t driver_once = PTHREAD_ONCE_INIT;
static gradsan_error driver_error;

static bool succeeded(int status, const char *action, gradsan_error *error) {
    if (status == 0) {
        return true;
    }
    const char *text = NULL;
    driver.describe(status, &text);
    return gs_fail(error, status == OUT_OF_MEMORY ? GRADSAN_NO_MEMORY : GRADSAN_UNAVAILABLE,
                   "CUDA cannot %s: %s (error %d)", action, text ? text : "unknown cause", status);
}

static void load_driver(void) {
    const char *const paths[] = {"libcuda.so.1", NULL};
    const gs_symbol symbols[] = {
        {"cuInit", &driver.init},
        {"cuGetErrorString", &driver.describe},
        {"cuDeviceGet", &driver.get_device},
        {"cuDeviceGetAttribute", &driver.get_attribute},
        {"cuDevicePrimaryCtxRetain", &driver.retain_context},
        {"cuCtxPushCurrent_v2", &driver.push_context},
        {"cuCtxPopCurrent_v2", &driver.pop_context},
        {"cuModuleLoadData", &driver.load_module},
        {"cuModuleGetFunction", &driver.get_function},
        {"cuMemAlloc_v2", &driver.allocate},
        {"cuMemFree_v2", &driver.release},
        {"cuMemcpyHtoDAsync_v2", &driver.upload},
        {"cuMemcpyDtoHAsync_v2", &driver.download},
        {"cuLaunchKernel", &driver.launch},
        {"cuStreamSynchronize", &driver.wait},
        {"cuMemHostRegister_v2", &driver.pin},
        {"cuMemHostUnregister", &driver.unpin},
    };
    if (gs_bind_library("the CUDA driver", paths, symbols, GS_COUNT(symbols), &driver_error)) {
        succeeded(driver.init(0), "start", &driver_error);
    }
    for (int ordinal = 0; ordinal < MAX_DEVICES; ordinal++) {
        pthread_mutex_init(&devices[ordinal].lock, NULL);
    }
}

static bool get_attribute(int *value, int attribute, int handle, gradsan_error *error) {
    return succeeded(driver.get_attribute(value, attribute, handle), "describe the device", error);
}

static bool open_context(gs_device *device, int ordinal, gradsan_error *error) {
    int handle = 0;
    int major = 0;
    int minor = 0;
    void *context = NULL;
    if (!succeeded(driver.get_device(&handle, ordinal), "find the device", error) ||
        !get_attribute(&device->multiprocessors, MULTIPROCESSOR_COUNT, handle, error) ||
        !get_attribute(&major, CAPABILITY_MAJOR, handle, error) ||
        !get_attribute(&minor, CAPABILITY_MINOR, handle, error) ||
        !succeeded(driver.retain_context(&context, handle), "open the device", error)) {
        return false;
    }
    device->architecture = 10 * major + minor;
    device->context = context;
    return true;
}

static bool load_kernel(gs_device *device, const char *nvrtc, gradsan_error *error) {
    static const char *const NAMES[] = {"gs_compare_kernel", "gs_sketch_kernel",
                                        "gs_projection_kernel"};
    size_t size = 0;
    void *module = NULL;
    void *kernel = NULL;
    char *image = gs_cuda_compile(device->entered, nvrtc, device->architecture, &size, error);
    bool loaded = image &&
                  succeeded(driver.load_module(&module, image), "load the kernel", error) &&
                  succeeded(driver.get_function(&kernel, module, NAMES[device->entered]),
                            "find the kernel", error);
    free(image);
    device->kernels[device->entered] = loaded ? kernel : NULL;
    return loaded;
}

static gs_device *enter_context(int ordinal, gradsan_error *error) {
    if (ordinal < 0 || ordinal >= MAX_DEVICES) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "there is no CUDA device %d", ordinal);
        return NULL;
    }
    pthread_once(&driver_once, load_driver);
    if (driver_error.status != GRADSAN_OK) {
        gs_fail(error, driver_error.status, "%s", driver_error.message);
        return NULL;
    }
    gs_device *device = &devices[ordinal];
    pthread_mutex_lock(&device->lock);
    if (!(device->context || open_context(device, ordinal, error)) ||
        !succeeded(driver.push_context(device->context), "enter the device's context", error)) {
        pthread_mutex_unlock(&device->lock);
        return NULL;
    }
    return device;
}

bool gs_device_pin(int ordinal, void *memory, size_t size) {
    gs_device *device = enter_context(ordinal, NULL);
    if (!device) {
        return false;
    }
    int status = size ? driver.pin(memory, size, PINNED_FOR_EVERY_CONTEXT) : driver.unpin(memory);
    gs_device_leave(device);
    return status == 0;
}

gs_device *gs_device_enter(int ordinal, gs_cuda_kernel kernel, const char *nvrtc,
                           gradsan_error *error) {
    gs_device *device = enter_context(ordinal, error);
    if (!device) {
        return NULL;
    }
    device->entered = kernel;
    if (!device->kernels[kernel] && !load_kernel(device, nvrtc, error)) {
        gs_device_leave(device);
        return NULL;
    }
    return device;
}

void gs_device_leave(gs_device *device) {
    void *context = NULL;
    driver.pop_context(&context);
    pthread_mutex_unlock(&device->lock);
}

int gs_device_multiprocessors(const gs_device *device) {
    return device->multiprocessors;
}

char *gs_device_workspace(gs_device *device, size_t size, gradsan_error *error) {
    if (size > device->workspace_size) {
        if (device->workspace_size) {
            driver.release(device->workspace);
            device->workspace_size = 0;
        }
        /* Freeing stalls the whole device, so grow in few steps. */
        size = size < SMALLEST_WORKSPACE ? SMALLEST_WORKSPACE : 2 * size;
        if (!succeeded(driver.allocate(&device->workspace, size), "allocate a workspace", error)) {
            return NULL;
        }
        device->workspace_size = size;
    }
    return (char *)(uintptr_t)device->workspace;
}

bool gs_device_run(gs_device *device, void *stream, gs_transfer upload, gs_grid grid,
                   gs_transfer download, gradsan_error *error) {
    void *arguments[] = {grid.argument};
    bool queued =
        succeeded(driver.upload((uintptr_t)upload.to, upload.from, upload.size, stream),
                  "upload the list", error) &&
        succeeded(driver.launch(device->kernels[device->entered], grid.blocks, 1, 1, grid.threads,
                                1, 1, 0, stream, arguments, NULL),
                  "launch the kernel", error) &&
        succeeded(driver.download(download.to, (uintptr_t)download.from, download.size, stream),
                  "download the results", error);
    /* Wait after a failure too: the caller is about to free what was queued. */
    return succeeded(driver.wait(stream), "finish the kernel", queued ? error : NULL) && queued;
}
