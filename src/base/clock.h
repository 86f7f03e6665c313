/* The clock for deadlines. */
#ifndef GS_BASE_CLOCK_H
#define GS_BASE_CLOCK_H

#include <time.h>

/* Seconds since some fixed moment. */
static inline double gs_monotonic_seconds(void) {
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

#endif
