#include "stats/cpu/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR_BYTES 64
#define TARGET __attribute__((target("avx512f,avx512dq")))
#include "stats/cpu/vectors.h"

static bool is_supported(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
}

INLINE ints load_bytes(const char *at) {
    return (ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)at));
}

INLINE floats load_float16(const char *at) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)at));
}

INLINE floats load_bfloat16(const char *at) {
    return (floats)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)at)),
                                     16);
}

INLINE doubles low_doubles(floats numbers) {
    return _mm512_cvtps_pd(_mm512_castps512_ps256(numbers));
}

INLINE doubles high_doubles(floats numbers) {
    return _mm512_cvtps_pd(_mm512_extractf32x8_ps(numbers, 1));
}

INLINE floats fma_floats(floats first, floats second, floats sum) {
    return _mm512_fmadd_ps(first, second, sum);
}

INLINE doubles fma_doubles(doubles first, doubles second, doubles sum) {
    return _mm512_fmadd_pd(first, second, sum);
}

INLINE floats max_floats(floats first, floats second) {
    return _mm512_max_ps(first, second);
}

INLINE doubles max_doubles(doubles first, doubles second) {
    return _mm512_max_pd(first, second);
}

#include "stats/cpu/body.h"

const gs_kernels gs_kernels_avx512 = {.name = "avx512", KERNEL_FIELDS};
#endif
