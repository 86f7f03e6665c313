/* Runs the CUDA kernels' source on the host, behind as much of the driver's and NVRTC's interfaces
 * as the library calls. A block's threads are fibers that take turns from barrier to barrier. It
 * shows logic, bounds and alignment; races between blocks need a real device. */
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <math.h>
#include <ucontext.h>

#define __global__
#define __shared__ static
#define __launch_bounds__(...)

struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
static struct { unsigned x; } threadIdx, blockIdx;

template <typename type> static type __ldg(const type *at) {
    if ((uintptr_t)at % sizeof(type) != 0) {
        abort();
    }
    return *at;
}

template <typename type, typename other> static type atomicAdd(type *at, other amount) {
    type before = *at;
    *at += amount;
    return before;
}

static void atomicMax(unsigned *at, unsigned number) {
    *at = number > *at ? number : *at;
}

static void __threadfence() {
}

static void __syncthreads();

#include "stats/cuda/kernel.cuh"
#include "stats/cuda/projection.cuh"

static_assert(GS_PROJECTION_THREADS == GS_CUDA_THREADS);

static ucontext_t scheduler, fibers[GS_CUDA_THREADS];
static char stacks[GS_CUDA_THREADS][1 << 16];
static void (*run_thread)();
static const void *argument;
static int waiting, context_depth;

static void __syncthreads() {
    waiting++;
    swapcontext(&fibers[threadIdx.x], &scheduler);
}

static void run_comparison() {
    gs_compare_kernel(*(const gs_cuda_launch *)argument);
}

static void run_projection() {
    gs_projection_kernel(*(const gs_projection_launch *)argument);
}

static void prepare_fiber(int thread) {
    getcontext(&fibers[thread]);
    fibers[thread].uc_stack.ss_sp = stacks[thread];
    fibers[thread].uc_stack.ss_size = sizeof stacks[thread];
    fibers[thread].uc_link = &scheduler;
    makecontext(&fibers[thread], run_thread, 0);
    fibers[thread].uc_stack.ss_size = 0; /* or ASan clears the stack's shadow at every switch */
}

/* False if some threads wait at a barrier that others never reach. The order of the threads varies
 * from block to block, so that a missing barrier shows. */
static bool run_block() {
    for (int thread = 0; thread < GS_CUDA_THREADS; thread++) {
        prepare_fiber(thread);
    }
    do {
        waiting = 0;
        for (unsigned turn = 0; turn < GS_CUDA_THREADS; turn++) {
            threadIdx.x = blockIdx.x % 2 ? turn : GS_CUDA_THREADS - 1 - turn;
            swapcontext(&scheduler, &fibers[threadIdx.x]);
        }
    } while (waiting == GS_CUDA_THREADS);
    return waiting == 0;
}

enum { INVALID_VALUE = 1, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, LAUNCH_FAILED = 719 };

#define SUCCEEDS(name)                                                                             \
    int name() {                                                                                   \
        return 0;                                                                                  \
    }

extern "C" {
SUCCEEDS(cuInit)
SUCCEEDS(cuGetErrorString)
SUCCEEDS(cuModuleLoadData)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuMemHostRegister_v2)
SUCCEEDS(cuMemHostUnregister)
SUCCEEDS(nvrtcCreateProgram)
SUCCEEDS(nvrtcCompileProgram)
SUCCEEDS(nvrtcDestroyProgram)
SUCCEEDS(nvrtcGetErrorString)
SUCCEEDS(nvrtcGetCUBINSize)
SUCCEEDS(nvrtcGetCUBIN)
SUCCEEDS(nvrtcGetPTXSize)
SUCCEEDS(nvrtcGetPTX)
SUCCEEDS(nvrtcGetProgramLogSize)
SUCCEEDS(nvrtcGetProgramLog)

int cuDeviceGet(int *handle, int ordinal) {
    *handle = ordinal;
    return ordinal == 0 ? 0 : INVALID_DEVICE;
}

/* With one multiprocessor, tensors of a modest size already have long parts. */
int cuDeviceGetAttribute(int *value, int, int) {
    *value = 1;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int) {
    *context = &context_depth;
    return 0;
}

int cuCtxPushCurrent_v2(void *) {
    return ++context_depth == 1 ? 0 : INVALID_CONTEXT;
}

int cuCtxPopCurrent_v2(void **) {
    return --context_depth == 0 ? 0 : INVALID_CONTEXT;
}

int cuModuleGetFunction(void **function, void *, const char *name) {
    bool compares = strcmp(name, "gs_compare_kernel") == 0;
    *function = (void *)(compares ? run_comparison : run_projection);
    return compares || strcmp(name, "gs_projection_kernel") == 0 ? 0 : INVALID_VALUE;
}

int cuMemAlloc_v2(uint64_t *address, size_t size) {
    *address = (uintptr_t)memset(malloc(size), 0xa5, size);
    return 0;
}

int cuMemFree_v2(uint64_t address) {
    free((void *)address);
    return 0;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, void *) {
    memcpy((void *)to, from, size);
    return 0;
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, void *) {
    memcpy(to, (const void *)from, size);
    return 0;
}

int cuLaunchKernel(void *function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                   unsigned, unsigned, void *, void **arguments, void **) {
    if (context_depth != 1 || blocks == 0 || threads != GS_CUDA_THREADS) {
        return INVALID_VALUE;
    }
    /* Successive launches run their blocks in opposite orders: the result must not change. */
    static bool backwards;
    backwards = !backwards;
    run_thread = (void (*)())function;
    argument = arguments[0];
    for (unsigned turn = 0; turn < blocks; turn++) {
        blockIdx.x = backwards ? blocks - 1 - turn : turn;
        if (!run_block()) {
            return LAUNCH_FAILED;
        }
    }
    return 0;
}
}
