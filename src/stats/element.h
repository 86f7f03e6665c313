/* Reading one element of any dtype. Shared with the CUDA kernel. */
#ifndef GS_STATS_ELEMENT_H
#define GS_STATS_ELEMENT_H

#include "stats/shared.h"

typedef struct gs_element {
    double real, imaginary;
    uint64_t magnitude; /* of an integer, which `real` may have had to round */
} gs_element;

/* A floating format of 8 or 16 bits. */
typedef struct gs_minifloat {
    int sign;          /* the mask of the sign bit */
    int fraction_bits; /* without the implicit one */
    int bias;
    int first_special; /* this magnitude and those above it are not finite */
    bool has_infinity; /* at `first_special` */
    int lone_nan;      /* a pattern below `first_special` that is NaN, or -1 */
} gs_minifloat;

GS_SHARED gs_minifloat gs_minifloat_make(int sign, int fraction_bits, int bias, int first_special,
                                         bool has_infinity, int lone_nan) {
    gs_minifloat format = {sign, fraction_bits, bias, first_special, has_infinity, lone_nan};
    return format;
}

/* A table would be copied to the stack of every CUDA thread. */
GS_SHARED gs_minifloat gs_minifloat_of(gradsan_dtype dtype) {
    switch (dtype) {
    case GRADSAN_FLOAT8_E4M3FN:
        return gs_minifloat_make(0x80, 3, 7, 0x7f, false, -1);
    case GRADSAN_FLOAT8_E5M2:
        return gs_minifloat_make(0x80, 2, 15, 0x7c, true, -1);
    case GRADSAN_FLOAT8_E4M3FNUZ:
        return gs_minifloat_make(0x80, 3, 8, 0x80, false, 0x80);
    case GRADSAN_FLOAT8_E5M2FNUZ:
        return gs_minifloat_make(0x80, 2, 16, 0x80, false, 0x80);
    default:
        return gs_minifloat_make(0x8000, 10, 15, 0x7c00, true, -1);
    }
}

GS_SHARED float gs_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

GS_SHARED double gs_double_from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The value of the format's smallest subnormal number. */
GS_SHARED float gs_minifloat_quantum(gs_minifloat format) {
    return gs_float_from_bits((uint32_t)(128 - format.bias - format.fraction_bits) << 23);
}

GS_SHARED float gs_minifloat_value(gs_minifloat format, int bits) {
    int magnitude = bits & (format.sign - 1);
    float value;
    if (magnitude >= format.first_special || bits == format.lone_nan) {
        bool infinite = format.has_infinity && magnitude == format.first_special;
        value = gs_float_from_bits(infinite ? 0x7f800000 : 0x7fc00000);
    } else if (magnitude >> format.fraction_bits) {
        value = gs_float_from_bits(
            (uint32_t)((magnitude << (23 - format.fraction_bits)) + ((127 - format.bias) << 23)));
    } else {
        value = (float)magnitude * gs_minifloat_quantum(format);
    }
    return bits & format.sign ? -value : value;
}

GS_SHARED float gs_from_float16(uint16_t bits) {
#ifdef __CUDACC_RTC__
    float number;
    asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(bits));
    return number;
#else
    return gs_minifloat_value(gs_minifloat_of(GRADSAN_FLOAT16), bits);
#endif
}

/* A device reads an unaligned word byte by byte, so it is worth asking whether it is aligned. */
#ifdef __CUDACC_RTC__
#define GS_READ_ALIGNED(type, address)                                                             \
    if ((uint64_t)(address) % sizeof(type) == 0) {                                                 \
        return *(const type *)(address);                                                           \
    }
#else
#define GS_READ_ALIGNED(type, address)
#endif

#define GS_DEFINE_READ(name, type)                                                                 \
    GS_SHARED type name(const char *address) {                                                     \
        GS_READ_ALIGNED(type, address)                                                             \
        type word;                                                                                 \
        memcpy(&word, address, sizeof word);                                                       \
        return word;                                                                               \
    }
GS_DEFINE_READ(gs_read8, uint8_t)
GS_DEFINE_READ(gs_read16, uint16_t)
GS_DEFINE_READ(gs_read32, uint32_t)
GS_DEFINE_READ(gs_read64, uint64_t)

GS_SHARED gs_element gs_floating(double real, double imaginary) {
    gs_element element = {real, imaginary, 0};
    return element;
}

GS_SHARED gs_element gs_unsigned(uint64_t value) {
    gs_element element = {(double)value, 0, value};
    return element;
}

GS_SHARED gs_element gs_signed(int64_t value) {
    gs_element element = {(double)value, 0, value < 0 ? 0 - (uint64_t)value : (uint64_t)value};
    return element;
}

GS_SHARED gs_element gs_element_at(const char *at, gradsan_dtype dtype) {
    switch (dtype) {
    case GRADSAN_FLOAT64:
        return gs_floating(gs_double_from_bits(gs_read64(at)), 0);
    case GRADSAN_FLOAT32:
        return gs_floating(gs_float_from_bits(gs_read32(at)), 0);
    case GRADSAN_FLOAT16:
        return gs_floating(gs_minifloat_value(gs_minifloat_of(GRADSAN_FLOAT16), gs_read16(at)), 0);
    case GRADSAN_BFLOAT16:
        return gs_floating(gs_float_from_bits((uint32_t)gs_read16(at) << 16), 0);
    case GRADSAN_COMPLEX128:
        return gs_floating(gs_double_from_bits(gs_read64(at)),
                           gs_double_from_bits(gs_read64(at + 8)));
    case GRADSAN_COMPLEX64:
        return gs_floating(gs_float_from_bits(gs_read32(at)),
                           gs_float_from_bits(gs_read32(at + 4)));
    case GRADSAN_INT64:
        return gs_signed((int64_t)gs_read64(at));
    case GRADSAN_INT32:
        return gs_signed((int32_t)gs_read32(at));
    case GRADSAN_INT16:
        return gs_signed((int16_t)gs_read16(at));
    case GRADSAN_INT8:
        return gs_signed((int8_t)gs_read8(at));
    case GRADSAN_UINT64:
        return gs_unsigned(gs_read64(at));
    case GRADSAN_UINT32:
        return gs_unsigned(gs_read32(at));
    case GRADSAN_UINT16:
        return gs_unsigned(gs_read16(at));
    case GRADSAN_UINT8:
        return gs_unsigned(gs_read8(at));
    case GRADSAN_BOOL:
        return gs_unsigned(gs_read8(at) != 0);
    default:
        return gs_floating(gs_minifloat_value(gs_minifloat_of(dtype), gs_read8(at)), 0);
    }
}

#endif
