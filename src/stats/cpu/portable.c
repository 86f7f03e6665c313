#define VECTOR_BYTES 16
#define TARGET
#include "stats/cpu/vectors.h"

static bool is_supported(void) {
    return true;
}

typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));

INLINE words load_halves(const char *at) {
    halves loaded;
    memcpy(&loaded, at, sizeof loaded);
    return __builtin_convertvector(loaded, words);
}

INLINE ints load_bytes(const char *at) {
    return (ints){gs_read8(at), gs_read8(at + 1), gs_read8(at + 2), gs_read8(at + 3)};
}

INLINE floats load_float16(const char *at) {
    return decode_minifloats((ints)load_halves(at), gs_minifloat_of(GRADSAN_FLOAT16));
}

INLINE floats load_bfloat16(const char *at) {
    return (floats)(load_halves(at) << 16);
}

INLINE doubles low_doubles(floats numbers) {
    return (doubles){numbers[0], numbers[1]};
}

INLINE doubles high_doubles(floats numbers) {
    return (doubles){numbers[2], numbers[3]};
}

INLINE floats fma_floats(floats first, floats second, floats sum) {
    return first * second + sum;
}

INLINE doubles fma_doubles(doubles first, doubles second, doubles sum) {
    return first * second + sum;
}

INLINE floats max_floats(floats first, floats second) {
    ints first_wins = first > second;
    return (floats)(((ints)first & first_wins) | ((ints)second & ~first_wins));
}

INLINE doubles max_doubles(doubles first, doubles second) {
    longs first_wins = (longs)(first > second);
    return (doubles)(((longs)first & first_wins) | ((longs)second & ~first_wins));
}

#include "stats/cpu/body.h"

const gs_kernels gs_kernels_portable = {.name = "portable", KERNEL_FIELDS};
