#include "stats/cuda/compile.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/library.h"

#define NVRTC_INVALID_OPTION 5

/* The oldest virtual architecture that every NVRTC of PyTorch's knows. */
#define PTX_OPTION "--gpu-architecture=compute_75"

/* One of the things that a program hands out. */
typedef struct output {
    int (*size)(void *program, size_t *size);
    int (*copy)(void *program, char *bytes);
} output;

typedef struct compiler {
    int (*create)(void **program, const char *source, const char *name, int header_count,
                  const char *const *headers, const char *const *header_names);
    int (*compile)(void *program, int option_count, const char *const *options);
    int (*destroy)(void **program);
    const char *(*describe)(int status);
    output cubin, ptx, log;
    const unsigned char *source;
} compiler;

static bool bind_compiler(compiler *nvrtc, const char *path, gradsan_error *error) {
    const char *const given[] = {path, NULL};
    const char *const usual[] = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2",
                                 "libnvrtc.so", NULL};
    const gs_symbol symbols[] = {
        {"nvrtcCreateProgram", &nvrtc->create},       {"nvrtcCompileProgram", &nvrtc->compile},
        {"nvrtcDestroyProgram", &nvrtc->destroy},     {"nvrtcGetErrorString", &nvrtc->describe},
        {"nvrtcGetCUBINSize", &nvrtc->cubin.size},    {"nvrtcGetCUBIN", &nvrtc->cubin.copy},
        {"nvrtcGetPTXSize", &nvrtc->ptx.size},        {"nvrtcGetPTX", &nvrtc->ptx.copy},
        {"nvrtcGetProgramLogSize", &nvrtc->log.size}, {"nvrtcGetProgramLog", &nvrtc->log.copy},
    };
    return gs_bind_library("NVRTC", path ? given : usual, symbols, GS_COUNT(symbols), error);
}

static char *fetch(const output *wanted, void *program, size_t *size) {
    char *bytes = wanted->size(program, size) == 0 ? calloc(*size + 1, 1) : NULL;
    if (bytes && wanted->copy(program, bytes) != 0) {
        free(bytes);
        return NULL;
    }
    return bytes;
}

/* Returns NVRTC's status. */
static int build(const compiler *nvrtc, const char *target, const output *wanted, char **image,
                 size_t *size, gradsan_error *error) {
    const char *const options[] = {target, "--std=c++17"};
    void *program = NULL;
    int status = nvrtc->create(&program, (const char *)nvrtc->source, "gradsan.cu", 0, NULL, NULL);
    if (status == 0) {
        status = nvrtc->compile(program, (int)GS_COUNT(options), options);
    }
    *image = status == 0 ? fetch(wanted, program, size) : NULL;
    if (status != 0) {
        char *log = program ? fetch(&nvrtc->log, program, size) : NULL;
        gs_fail(error, GRADSAN_UNAVAILABLE, "NVRTC cannot compile the kernel: %s: %s",
                nvrtc->describe(status), log ? log : "no log");
        free(log);
    } else if (!*image) {
        gs_no_memory(error);
    }
    if (program) {
        nvrtc->destroy(&program);
    }
    return status;
}

char *gs_cuda_compile(gs_cuda_kernel kernel, const char *nvrtc, int architecture, size_t *size,
                      gradsan_error *error) {
    const unsigned char *const sources[] = {gs_cuda_compare_source, gs_cuda_sketch_source,
                                            gs_cuda_projection_source};
    compiler bound = {.source = sources[kernel]};
    if (!bind_compiler(&bound, nvrtc, error)) {
        return NULL;
    }
    char target[48];
    (void)snprintf(target, sizeof target, "--gpu-architecture=sm_%d", architecture);
    char *image = NULL;
    if (build(&bound, target, &bound.cubin, &image, size, error) == NVRTC_INVALID_OPTION) {
        build(&bound, PTX_OPTION, &bound.ptx, &image, size, error);
    }
    return image;
}
