/* Compiling an embedded kernel with NVRTC. This needs no GPU. */
#ifndef GS_STATS_CUDA_COMPILE_H
#define GS_STATS_CUDA_COMPILE_H

#include "gradsan.h"

/* Each is compiled apart, since few programs need all. */
typedef enum gs_cuda_kernel {
    GS_CUDA_COMPARE,
    GS_CUDA_SKETCH,
    GS_CUDA_PROJECTION,
    GS_CUDA_KERNELS
} gs_cuda_kernel;

/* Their sources, which the build joins from their files. */
extern const unsigned char gs_cuda_compare_source[], gs_cuda_sketch_source[],
    gs_cuda_projection_source[];

/* Machine code for `architecture` (90 for an H100), or PTX if that is newer than NVRTC. The caller
 * frees the image, whose length is `size`. NULL on failure. `nvrtc` is a path or NULL. */
char *gs_cuda_compile(gs_cuda_kernel kernel, const char *nvrtc, int architecture, size_t *size,
                      gradsan_error *error);

#endif
