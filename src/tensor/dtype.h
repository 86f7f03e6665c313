/* One table of what is known about each dtype. */
#ifndef GS_TENSOR_DTYPE_H
#define GS_TENSOR_DTYPE_H

#include "gradsan.h"

#define GS_DTYPE_COUNT (GRADSAN_BOOL + 1)

typedef struct gs_dtype_traits {
    const char *name; /* as PyTorch spells it */
    int size;         /* bytes in an element */
    int digits;       /* bits of precision, the implicit one included; 0 for integers and bool */
    bool is_complex;
    double smallest; /* positive number; 0 for integers and bool */
} gs_dtype_traits;

/* NULL if `dtype` is not one of the enumeration. */
const gs_dtype_traits *gs_dtype(gradsan_dtype dtype);

/* The dtype of that name, or -1. */
int gs_dtype_named(const char *name);

/* One rounding moves a tensor by about this fraction of the unit roundoff, in the L2 norm. */
#define GS_TYPICAL_ROUNDING 0.43

/* The largest relative error of one rounding; 0 for integers and bool. */
double gs_unit_roundoff(gradsan_dtype dtype);

/* A floating dtype narrower than float32. */
bool gs_is_low_precision(gradsan_dtype dtype);

#endif
