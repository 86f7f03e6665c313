/* Vector types and what the compiler can do with them unaided. An instruction set's file defines
 * VECTOR_BYTES and TARGET, includes this, adds the wrappers that body.h lists, and includes that.
 */
#ifndef GS_STATS_CPU_VECTORS_H
#define GS_STATS_CPU_VECTORS_H

#include "stats/cpu/kernels.h"

#define INLINE static inline __attribute__((always_inline)) TARGET
#define FLOAT_LANES (VECTOR_BYTES / 4)

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t longs __attribute__((vector_size(VECTOR_BYTES)));

INLINE floats load_float32(const char *at) {
    floats loaded;
    memcpy(&loaded, at, sizeof loaded);
    return loaded;
}

INLINE doubles load_float64(const char *at) {
    doubles loaded;
    memcpy(&loaded, at, sizeof loaded);
    return loaded;
}

INLINE floats abs_floats(floats numbers) {
    return (floats)((ints)numbers & INT32_MAX);
}

INLINE doubles abs_doubles(doubles numbers) {
    return (doubles)((longs)numbers & INT64_MAX);
}

/* Like gs_minifloat_value, but infinity becomes NaN: either sends its block down the careful path.
 */
INLINE floats decode_minifloats(ints bits, gs_minifloat format) {
    ints magnitude = bits & (format.sign - 1);
    ints normal = (magnitude << (23 - format.fraction_bits)) + ((127 - format.bias) << 23);
    floats subnormal = __builtin_convertvector(magnitude, floats) * gs_minifloat_quantum(format);
    ints is_normal = magnitude >= 1 << format.fraction_bits;
    ints is_special = (magnitude >= format.first_special) | (bits == format.lone_nan);
    ints sign = (bits != magnitude) & INT32_MIN;
    return (floats)((normal & is_normal) | ((ints)subnormal & ~is_normal) | sign | is_special);
}

#endif
