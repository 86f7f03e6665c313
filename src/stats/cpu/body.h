/* The kernels of one instruction set, as the initialisers KERNEL_FIELDS. Its file supplies:
 *
 *   load_bytes                     FLOAT_LANES bytes, as ints
 *   load_float16, load_bfloat16    FLOAT_LANES elements, as floats
 *   low_doubles, high_doubles      half of a floats, as doubles
 *   fma_floats, fma_doubles        a * b + c
 *   max_floats, max_doubles        free to lose a NaN, which the sums keep
 */
#ifndef GS_STATS_CPU_BODY_H
#define GS_STATS_CPU_BODY_H

#define CHAIN 32
#define CACHE_LINE 64
#define PREFETCH_BYTES 8192

INLINE int64_t size_of(gradsan_dtype dtype) {
    return dtype == GRADSAN_FLOAT64 ? 8 : dtype == GRADSAN_FLOAT32 ? 4 : 2;
}

/* Narrow elements take so many instructions for each cache line that the CPU cannot look far enough
 * ahead by itself; wide ones are faster left alone. A prefetch past a tensor's end is ignored. */
INLINE const char *advance(const char *at, int64_t count, int64_t size) {
    for (int64_t line = 0; size < 4 && line < count * size; line += CACHE_LINE) {
        __builtin_prefetch((const void *)((uintptr_t)at + PREFETCH_BYTES + (uintptr_t)line));
    }
    return at + count * size;
}

INLINE floats load_floats(const char *at, gradsan_dtype dtype) {
    return dtype == GRADSAN_FLOAT32   ? load_float32(at)
           : dtype == GRADSAN_FLOAT16 ? load_float16(at)
                                      : load_bfloat16(at);
}

INLINE void load_two_floats(const char *at, gradsan_dtype dtype, floats two[2]) {
    two[0] = load_floats(at, dtype);
    two[1] = load_floats(at + FLOAT_LANES * size_of(dtype), dtype);
}

INLINE void load_two_doubles(const char *at, gradsan_dtype dtype, doubles two[2]) {
    if (dtype == GRADSAN_FLOAT64) {
        two[0] = load_float64(at);
        two[1] = load_float64(at + VECTOR_BYTES);
    } else {
        floats narrow = load_floats(at, dtype);
        two[0] = low_doubles(narrow);
        two[1] = high_doubles(narrow);
    }
}

#define VECTOR floats
#define TYPED(name) name##_floats
#include "stats/cpu/pass.h"
#undef VECTOR
#undef TYPED

#define VECTOR doubles
#define TYPED(name) name##_doubles
#include "stats/cpu/pass.h"
#undef VECTOR
#undef TYPED

#define NARROW_REFERENCES(EACH, pass, value)                                                       \
    EACH(pass, value, FLOAT32) EACH(pass, value, FLOAT16) EACH(pass, value, BFLOAT16)
#define ALL_REFERENCES(EACH, pass, value)                                                          \
    EACH(pass, value, FLOAT64) NARROW_REFERENCES(EACH, pass, value)
#define NARROW_VALUES(REFERENCES, EACH, pass)                                                      \
    REFERENCES(EACH, pass, FLOAT32) REFERENCES(EACH, pass, FLOAT16) REFERENCES(EACH, pass, BFLOAT16)
#define FLOAT32_KERNELS(EACH) NARROW_VALUES(NARROW_REFERENCES, EACH, pass_floats)
#define FLOAT64_KERNELS(EACH)                                                                      \
    ALL_REFERENCES(EACH, pass_doubles, FLOAT64) NARROW_VALUES(ALL_REFERENCES, EACH, pass_doubles)

#define DEFINE_KERNEL(pass, first, second)                                                         \
    static TARGET gs_quick_sums pass##_##first##_##second(const char *value,                       \
                                                          const char *reference, int64_t count) {  \
        return pass(value, GRADSAN_##first, reference, GRADSAN_##second, count);                   \
    }
FLOAT32_KERNELS(DEFINE_KERNEL)
FLOAT64_KERNELS(DEFINE_KERNEL)

static TARGET void widen_float8(const char *bytes, gradsan_dtype dtype, int64_t count,
                                char *widened) {
    gs_minifloat format = gs_minifloat_of(dtype);
    for (int64_t index = 0; index < count; index += FLOAT_LANES) {
        floats decoded = decode_minifloats(load_bytes(bytes), format);
        bytes = advance(bytes, FLOAT_LANES, 1);
        memcpy(widened + index * 4, &decoded, sizeof decoded);
    }
}

#define TABLE_ENTRY(pass, first, second)                                                           \
    [GRADSAN_##first][GRADSAN_##second] = pass##_##first##_##second,
#define KERNEL_FIELDS                                                                              \
    .is_supported = is_supported, .in_float32 = {FLOAT32_KERNELS(TABLE_ENTRY)},                    \
    .in_float64 = {FLOAT64_KERNELS(TABLE_ENTRY)}, .widen_float8 = widen_float8

#endif
