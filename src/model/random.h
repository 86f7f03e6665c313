/* Seeded random numbers for the model's data. The state is the seed, and any value will do. */
#ifndef GS_MODEL_RANDOM_H
#define GS_MODEL_RANDOM_H

#include <math.h>
#include <stdint.h>

/* Strictly between 0 and 1, from the high bits of a linear congruential generator. */
static inline double gs_random_uniform(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return ((double)(*state >> 12U) + 0.5) * 0x1p-52;
}

static inline double gs_random_normal(uint64_t *state) {
    double radius = sqrt(-2 * log(gs_random_uniform(state)));
    return radius * cos(2 * M_PI * gs_random_uniform(state));
}

static inline void gs_random_fill(uint64_t *state, float *values, int64_t count, double mean,
                                  double deviation) {
    for (int64_t i = 0; i < count; i++) {
        values[i] = (float)(mean + deviation * gs_random_normal(state));
    }
}

#endif
