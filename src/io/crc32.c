/* zlib takes several times as long over a checksum as reading the bytes does. So where the CPU can
 * multiply polynomials, a long run is first folded into one short block with the same remainder. */
#include "io/crc32.h"

#include "base/error.h"
#include "io/inflate.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <pthread.h>
#include <string.h>

/* With its bits reversed, as in every number here: the highest bit stands for x^0. */
#define POLYNOMIAL 0xEDB88320U

enum { BLOCK_BYTES = 256 };

/* What moves the first and the second half of 16 bytes one block further. */
static int64_t factors[2];

static int64_t remainder_of_power(int exponent) {
    uint32_t remainder = 1U << 31;
    while (exponent-- > 0) {
        remainder = remainder >> 1 ^ (remainder & 1 ? POLYNOMIAL : 0);
    }
    return remainder;
}

/* The product of two reversed numbers lies one bit too low, which the shift makes up for. */
static void find_factors(void) {
    factors[0] = remainder_of_power(8 * BLOCK_BYTES + 32) << 1;
    factors[1] = remainder_of_power(8 * BLOCK_BYTES - 32) << 1;
}

/* Each adds `blocks` of data to `sum`, which is one block. */
__attribute__((target("pclmul"))) static void fold_narrow(void *sum, const __m128i *data,
                                                          size_t blocks) {
    const __m128i factor = _mm_set_epi64x(factors[1], factors[0]);
    __m128i lanes[BLOCK_BYTES / sizeof(__m128i)];
    memcpy(lanes, sum, sizeof lanes);
    while (blocks-- > 0) {
#pragma GCC unroll 16
        for (size_t i = 0; i < GS_COUNT(lanes); i++) {
            lanes[i] = _mm_clmulepi64_si128(lanes[i], factor, 0x00) ^
                       _mm_clmulepi64_si128(lanes[i], factor, 0x11) ^ _mm_loadu_si128(data++);
        }
    }
    memcpy(sum, lanes, sizeof lanes);
}

__attribute__((target("avx2,vpclmulqdq"))) static void fold_wide(void *sum, const __m256i *data,
                                                                 size_t blocks) {
    const __m256i factor = _mm256_set_epi64x(factors[1], factors[0], factors[1], factors[0]);
    __m256i lanes[BLOCK_BYTES / sizeof(__m256i)];
    memcpy(lanes, sum, sizeof lanes);
    while (blocks-- > 0) {
#pragma GCC unroll 8
        for (size_t i = 0; i < GS_COUNT(lanes); i++) {
            lanes[i] = _mm256_clmulepi64_epi128(lanes[i], factor, 0x00) ^
                       _mm256_clmulepi64_epi128(lanes[i], factor, 0x11) ^
                       _mm256_loadu_si256(data++);
        }
    }
    memcpy(sum, lanes, sizeof lanes);
}

static bool fold(uint32_t *crc, const char *bytes, size_t blocks) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_factors);
    uint32_t sum[BLOCK_BYTES / sizeof(uint32_t)];
    memcpy(sum, bytes, sizeof sum);
    sum[0] ^= ~*crc;
    const void *rest = bytes + BLOCK_BYTES;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq")) {
        fold_wide(sum, rest, blocks - 1);
    } else {
        fold_narrow(sum, rest, blocks - 1);
    }
    *crc = UINT32_MAX; /* zlib inverts this, and so starts from no remainder. */
    return gs_zlib_crc32(crc, sum, sizeof sum);
}
#endif

bool gs_crc32(uint32_t *crc, const void *bytes, size_t size) {
#ifdef __x86_64__
    size_t folded = size - size % BLOCK_BYTES;
    if (folded > BLOCK_BYTES && __builtin_cpu_supports("pclmul")) {
        return fold(crc, bytes, folded / BLOCK_BYTES) &&
               gs_zlib_crc32(crc, (const char *)bytes + folded, size - folded);
    }
#endif
    return gs_zlib_crc32(crc, bytes, size);
}
