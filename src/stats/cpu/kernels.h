/* The vector kernels, one set for each instruction set, and the choice among them. */
#ifndef GS_STATS_CPU_KERNELS_H
#define GS_STATS_CPU_KERNELS_H

#include "stats/sums.h"

/* Kernels take consecutive elements: a multiple of GS_GRAIN, and at most GS_BLOCK. */
#define GS_GRAIN 32
#define GS_BLOCK 2048

/* They read the first dtypes of the enumeration: float64, float32, float16 and bfloat16. */
#define GS_KERNEL_DTYPES (GRADSAN_BFLOAT16 + 1)

typedef gs_quick_sums gs_kernel(const char *value, const char *reference, int64_t count);

/* Indexed by the dtypes of the value and of the reference. */
typedef gs_kernel *const gs_kernel_table[GS_KERNEL_DTYPES][GS_KERNEL_DTYPES];

typedef struct gs_kernels {
    const char *name;
    bool (*is_supported)(void);
    gs_kernel_table in_float32; /* has no entry for float64 */
    gs_kernel_table in_float64;
    /* Converts float8 to float32, with NaN for whatever is not finite. */
    void (*widen_float8)(const char *bytes, gradsan_dtype dtype, int64_t count, char *widened);
} gs_kernels;

extern const gs_kernels gs_kernels_portable, gs_kernels_avx2, gs_kernels_avx512, gs_kernels_neon;

/* The sets that this build has, fastest first, then NULL. */
extern const gs_kernels *const gs_kernel_sets[];

/* The set that GRADSAN_ISA names, or else the fastest that this CPU runs. NULL on failure. */
const gs_kernels *gs_choose_kernels(gradsan_error *error);

/* GRADSAN_THREADS, or else the number of CPUs that this process may use. 0 on failure. */
int gs_choose_threads(gradsan_error *error);

/* How many this process may run on. Below 1 if that is not known. */
long gs_usable_cpus(void);

#define GS_MAX_THREADS 256

#endif
