/* Compiling the embedded kernel with NVRTC. This needs no GPU. */
#ifndef GS_STATS_CUDA_COMPILE_H
#define GS_STATS_CUDA_COMPILE_H

#include "gradsan.h"

/* The kernel's source, which the build joins from its files. */
extern const unsigned char gs_cuda_source[];

/* Machine code for `architecture` (90 for an H100), or PTX if that is newer than NVRTC. The caller
 * frees the image, whose length is `size`. NULL on failure. `nvrtc` is a path or NULL. */
char *gs_cuda_compile(const char *nvrtc, int architecture, size_t *size, gradsan_error *error);

#endif
