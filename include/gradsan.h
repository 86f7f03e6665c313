/* gradsan: tell wrong gradients from rounding.
 *
 * This header is the whole public C API. The library exports other symbols, prefixed `gs_`, for
 * its own Python package; they are private and change without notice. Later releases add functions
 * and enumerators, and never change these, or the layout of a struct.
 *
 * No function aborts, exits or prints. A function that can fail returns false (or NULL) and
 * describes the cause in `error`, which the caller owns and may pass as NULL. Every function is
 * thread-safe as long as no other thread writes to its arguments.
 */
#ifndef GRADSAN_H
#define GRADSAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GRADSAN_VERSION "0.3.0"

/* The version of the library that is linked, as a static string. */
const char *gradsan_version(void);

/* ---- Errors ---- */

typedef enum gradsan_status {
    GRADSAN_OK = 0,
    GRADSAN_BAD_ARGUMENT = 1,
    GRADSAN_NO_MEMORY = 2,
    GRADSAN_IO_ERROR = 3,
    GRADSAN_BAD_FORMAT = 4,
    GRADSAN_UNAVAILABLE = 5
} gradsan_status;

typedef struct gradsan_error {
    gradsan_status status;
    char message[1024];
} gradsan_error;

/* ---- Tensors ---- */

typedef enum gradsan_dtype {
    GRADSAN_FLOAT64 = 0,
    GRADSAN_FLOAT32 = 1,
    GRADSAN_FLOAT16 = 2,
    GRADSAN_BFLOAT16 = 3,
    GRADSAN_FLOAT8_E4M3FN = 4,
    GRADSAN_FLOAT8_E5M2 = 5,
    GRADSAN_FLOAT8_E4M3FNUZ = 6,
    GRADSAN_FLOAT8_E5M2FNUZ = 7,
    GRADSAN_COMPLEX128 = 8,
    GRADSAN_COMPLEX64 = 9,
    GRADSAN_INT64 = 10,
    GRADSAN_INT32 = 11,
    GRADSAN_INT16 = 12,
    GRADSAN_INT8 = 13,
    GRADSAN_UINT64 = 14,
    GRADSAN_UINT32 = 15,
    GRADSAN_UINT16 = 16,
    GRADSAN_UINT8 = 17,
    GRADSAN_BOOL = 18
} gradsan_dtype;

#define GRADSAN_MAX_RANK 16

/* A borrowed, read-only view of a tensor in the machine's byte order. `data` points at the element
 * whose indices are all 0 and needs no alignment; it may be NULL if the tensor is empty. Strides
 * count elements and may be zero or negative. Rank 0 is a scalar. */
typedef struct gradsan_view {
    const void *data;
    gradsan_dtype dtype;
    int32_t rank;
    int64_t shape[GRADSAN_MAX_RANK];
    int64_t strides[GRADSAN_MAX_RANK];
} gradsan_view;

/* A view of `count` consecutive elements. */
gradsan_view gradsan_vector(const void *data, gradsan_dtype dtype, int64_t count);

/* ---- Statistics ---- */

/* How a value differs from its reference. Norms, distances and the cosine leave out each position
 * at which either side is NaN or infinite; those are counted instead. */
typedef struct gradsan_stats {
    int64_t count;
    double norm;           /* L2 norm of the value */
    double reference_norm; /* L2 norm of the reference */
    double distance;       /* L2 norm of their difference */
    double error;          /* distance / reference_norm; 0 if the distance is 0 */
    double cosine;         /* NaN if either norm is 0 */
    double norm_ratio;     /* norm / reference_norm; NaN if both are 0 */
    double max_error;      /* the largest absolute difference */
    int64_t max_index;     /* its first row-major position; -1 if max_error is 0 */
    int64_t nan, inf;
    int64_t reference_nan, reference_inf;
    int64_t nonfinite_mismatches; /* positions where the sides are not the same of: finite, NaN,
                                     +infinity, -infinity */
    int64_t unequal; /* positions that differ, exactly; counted only if neither side is floating */
} gradsan_stats;

/* Compares two tensors of one shape in a single pass. Dtypes and strides may differ. The result
 * does not depend on the number of threads. It also fails if the environment variable GRADSAN_ISA
 * or GRADSAN_THREADS has a value that cannot be used. */
bool gradsan_compare(const gradsan_view *value, const gradsan_view *reference, gradsan_stats *stats,
                     gradsan_error *error);

/* ---- Verdicts ---- */

typedef enum gradsan_verdict {
    GRADSAN_PASS = 0,
    GRADSAN_WARN = 1,
    GRADSAN_FAULT = 2,
    GRADSAN_INCONCLUSIVE = 3
} gradsan_verdict;

/* "pass", "warn", "fault" or "inconclusive", as a static string; NULL for any other number. */
const char *gradsan_verdict_name(gradsan_verdict verdict);

/* Judges a comparison. `floor` is the relative L2 error that legitimate rounding explains, or 0 if
 * only one rounding to `precision` is expected. Against a reference of 0, it is relative to the
 * value. `precision` is the narrowest dtype that the value was computed in.
 *
 * A warning takes 4 times the floor and a fault 10 times. They also take an error of 1% and 5%
 * below float32, 0.1% and 1% in float32, and 0.001% and 0.1% in float64. NaN or infinity on one
 * side only is a fault. NaN on both sides, NULL, and a floor that is negative or NaN give
 * GRADSAN_INCONCLUSIVE. */
gradsan_verdict gradsan_judge(const gradsan_stats *stats, double floor, gradsan_dtype precision);

#ifdef __cplusplus
}
#endif

#endif
