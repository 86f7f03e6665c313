#include "stats/cpu/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,fma,f16c")))
#include "stats/cpu/vectors.h"

static bool is_supported(void) {
    /* Not every compiler can ask about F16C, which is older than both of these. */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

INLINE ints load_bytes(const char *at) {
    return (ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)gs_read64(at)));
}

INLINE floats load_float16(const char *at) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)at));
}

INLINE floats load_bfloat16(const char *at) {
    return (floats)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)at)), 16);
}

INLINE doubles low_doubles(floats numbers) {
    return _mm256_cvtps_pd(_mm256_castps256_ps128(numbers));
}

INLINE doubles high_doubles(floats numbers) {
    return _mm256_cvtps_pd(_mm256_extractf128_ps(numbers, 1));
}

INLINE floats fma_floats(floats first, floats second, floats sum) {
    return _mm256_fmadd_ps(first, second, sum);
}

INLINE doubles fma_doubles(doubles first, doubles second, doubles sum) {
    return _mm256_fmadd_pd(first, second, sum);
}

INLINE floats max_floats(floats first, floats second) {
    return _mm256_max_ps(first, second);
}

INLINE doubles max_doubles(doubles first, doubles second) {
    return _mm256_max_pd(first, second);
}

#include "stats/cpu/body.h"

const gs_kernels gs_kernels_avx2 = {.name = "avx2", KERNEL_FIELDS};
#endif
