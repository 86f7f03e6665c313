#include "tensor/dtype.h"

#include <math.h>
#include <string.h>

static const gs_dtype_traits TRAITS[GS_DTYPE_COUNT] = {
    [GRADSAN_FLOAT64] = {"float64", 8, 53, false, 0x1p-1074},
    [GRADSAN_FLOAT32] = {"float32", 4, 24, false, 0x1p-149},
    [GRADSAN_FLOAT16] = {"float16", 2, 11, false, 0x1p-24},
    [GRADSAN_BFLOAT16] = {"bfloat16", 2, 8, false, 0x1p-133},
    [GRADSAN_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1, 4, false, 0x1p-9},
    [GRADSAN_FLOAT8_E5M2] = {"float8_e5m2", 1, 3, false, 0x1p-16},
    [GRADSAN_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1, 4, false, 0x1p-10},
    [GRADSAN_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1, 3, false, 0x1p-17},
    [GRADSAN_COMPLEX128] = {"complex128", 16, 53, true, 0x1p-1074},
    [GRADSAN_COMPLEX64] = {"complex64", 8, 24, true, 0x1p-149},
    [GRADSAN_INT64] = {"int64", 8, 0, false, 0},
    [GRADSAN_INT32] = {"int32", 4, 0, false, 0},
    [GRADSAN_INT16] = {"int16", 2, 0, false, 0},
    [GRADSAN_INT8] = {"int8", 1, 0, false, 0},
    [GRADSAN_UINT64] = {"uint64", 8, 0, false, 0},
    [GRADSAN_UINT32] = {"uint32", 4, 0, false, 0},
    [GRADSAN_UINT16] = {"uint16", 2, 0, false, 0},
    [GRADSAN_UINT8] = {"uint8", 1, 0, false, 0},
    [GRADSAN_BOOL] = {"bool", 1, 0, false, 0},
};

const gs_dtype_traits *gs_dtype(gradsan_dtype dtype) {
    return (unsigned)dtype < GS_DTYPE_COUNT ? &TRAITS[dtype] : NULL;
}

int gs_dtype_named(const char *name) {
    for (int dtype = 0; dtype < GS_DTYPE_COUNT; dtype++) {
        if (strcmp(TRAITS[dtype].name, name) == 0) {
            return dtype;
        }
    }
    return -1;
}

double gs_unit_roundoff(gradsan_dtype dtype) {
    const gs_dtype_traits *traits = gs_dtype(dtype);
    return traits && traits->digits ? ldexp(1.0, -traits->digits) : 0.0;
}

bool gs_is_low_precision(gradsan_dtype dtype) {
    return gs_unit_roundoff(dtype) > gs_unit_roundoff(GRADSAN_FLOAT32);
}
