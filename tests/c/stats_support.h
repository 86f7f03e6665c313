/* What the tests of the statistics share: tensors of chosen values, and guarded memory. */
#ifndef GS_TESTS_STATS_SUPPORT_H
#define GS_TESTS_STATS_SUPPORT_H

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"
#include "stats/stats.h"
#include "tensor/dtype.h"

/* The backend under test. */
static bool (*compare_list)(gs_view_pair *list, size_t count, gradsan_error *error);

static inline gradsan_stats compare(gradsan_view value, gradsan_view reference) {
    gs_view_pair comparison = {.value = value, .reference = reference};
    CHECK(compare_list(&comparison, 1, NULL));
    return comparison.stats;
}

static inline gradsan_stats compare_vectors(const void *value, gradsan_dtype value_dtype,
                                            const void *reference, gradsan_dtype reference_dtype,
                                            int64_t count) {
    return compare(gradsan_vector(value, value_dtype, count),
                   gradsan_vector(reference, reference_dtype, count));
}

/* Statistics are all words of 8 bytes, so their bytes can be compared. */
static inline bool same_bits(const void *first, const void *second) {
    return memcmp(first, second, sizeof(gradsan_stats)) == 0;
}

static inline bool is_close(double value, double expected, double relative) {
    return fabs(value - expected) <= relative * fabs(expected);
}

/* A seeded number from 0 to `limit` - 1. */
static inline int64_t random_below(int64_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)((state >> 20) % (uint64_t)limit);
}

/* Whole pages between two that cannot be read. */
typedef struct guarded {
    char *start, *end;
} guarded;

static inline guarded map_guarded(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    char *memory = mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory + page, size, PROT_READ | PROT_WRITE) != 0) {
        abort();
    }
    return (guarded){memory + page, memory + page + size};
}

/* The value of a pattern of a 16-bit or 8-bit floating dtype, from the format's definition. */
static inline double pattern_value(gradsan_dtype dtype, int pattern) {
    int bits = 8 * gs_dtype(dtype)->size;
    int fraction_bits = gs_dtype(dtype)->digits - 1;
    int top = (1 << (bits - 1 - fraction_bits)) - 1;
    int fraction = pattern % (1 << fraction_bits);
    int exponent = (pattern >> fraction_bits) & top;
    double sign = pattern >> (bits - 1) ? -1 : 1;
    bool unsigned_zero = dtype == GRADSAN_FLOAT8_E4M3FNUZ || dtype == GRADSAN_FLOAT8_E5M2FNUZ;
    if (unsigned_zero ? pattern == 0x80 : dtype == GRADSAN_FLOAT8_E4M3FN && pattern % 128 == 127) {
        return NAN;
    }
    if (!unsigned_zero && dtype != GRADSAN_FLOAT8_E4M3FN && exponent == top) {
        return fraction ? NAN : sign * INFINITY;
    }
    int bias = top / 2 + unsigned_zero;
    return sign * ldexp(fraction + (exponent ? 1 << fraction_bits : 0),
                        (exponent ? exponent : 1) - bias - fraction_bits);
}

/* Finite magnitudes rise with their patterns. */
static inline uint16_t pattern_of(gradsan_dtype dtype, double number) {
    int sign = 1 << (8 * gs_dtype(dtype)->size - 1);
    int pattern = 0;
    for (int bit = sign / 2; bit; bit /= 2) {
        pattern |= pattern_value(dtype, pattern | bit) <= fabs(number) ? bit : 0;
    }
    return (uint16_t)(number < 0 ? pattern | sign : pattern);
}

/* Stores a number that the dtype holds exactly. */
static inline void store(void *data, gradsan_dtype dtype, int64_t index, double number) {
    const gs_dtype_traits *traits = gs_dtype(dtype);
    union {
        double doubles[2];
        float floats[2];
        int64_t integer; /* narrower ones are its first bytes, on a little-endian machine */
    } element = {.doubles = {number, 0}};
    if (traits->digits == 24) {
        element.floats[0] = (float)number;
        element.floats[1] = 0;
    } else if (traits->digits < 24) {
        element.integer = traits->digits ? pattern_of(dtype, number) : (int64_t)number;
    }
    memcpy((char *)data + index * traits->size, &element, (size_t)traits->size);
}

#endif
