#define _GNU_SOURCE /* for sched_getaffinity */

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "stats/cpu/kernels.h"

/* Beyond this many, threads cost more to start than they add in memory bandwidth. */
#define MOST_DEFAULT_THREADS 16

const gs_kernels *const gs_kernel_sets[] = {
#if defined(__x86_64__)
    &gs_kernels_avx512, &gs_kernels_avx2,
#elif defined(__aarch64__)
    &gs_kernels_neon,
#endif
    &gs_kernels_portable, NULL};

const gs_kernels *gs_choose_kernels(gradsan_error *error) {
    const char *wanted = getenv("GRADSAN_ISA");
    for (const gs_kernels *const *set = gs_kernel_sets; *set; set++) {
        if ((!wanted || !*wanted || strcmp(wanted, (*set)->name) == 0) && (*set)->is_supported()) {
            return *set;
        }
    }
    gs_fail(error, GRADSAN_BAD_ARGUMENT,
            "GRADSAN_ISA is '%s'; unset it, or name one of avx512, avx2, neon and portable that "
            "this CPU runs",
            wanted);
    return NULL;
}

long gs_usable_cpus(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        return CPU_COUNT(&allowed);
    }
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

int gs_choose_threads(gradsan_error *error) {
    const char *wanted = getenv("GRADSAN_THREADS");
    if (!wanted || !*wanted) {
        long cpus = gs_usable_cpus();
        return cpus < 1 ? 1 : cpus > MOST_DEFAULT_THREADS ? MOST_DEFAULT_THREADS : (int)cpus;
    }
    char *end = NULL;
    long threads = strtol(wanted, &end, 10);
    if (*end || threads < 1 || threads > GS_MAX_THREADS) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT,
                "GRADSAN_THREADS is '%s'; it must be a whole number from 1 to %d", wanted,
                GS_MAX_THREADS);
        return 0;
    }
    return (int)threads;
}
