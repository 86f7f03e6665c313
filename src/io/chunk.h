/* A chunk is a box of a tensor that is stored in one place. Most tensors are a single chunk. */
#ifndef GS_IO_CHUNK_H
#define GS_IO_CHUNK_H

#include <stdatomic.h>

#include "io/stream.h"

typedef enum gs_encoding {
    GS_STRIDED,
    GS_QUANTIZED,  /* its parts are integers, scales and zero points */
    GS_SPARSE_COO, /* indices and values */
    GS_SPARSE_CSR, /* this and the rest: compressed indices, plain indices and values */
    GS_SPARSE_CSC,
    GS_SPARSE_BSR,
    GS_SPARSE_BSC
} gs_encoding;

/* Its readers have made sure that every element lies inside the region, and that no size overflows.
 */
typedef struct gs_stored_chunk {
    gradsan_dtype dtype;
    int32_t rank;
    int64_t count;
    const int64_t *origin; /* in the whole tensor */
    const int64_t *shape;
    const int64_t *strides; /* in elements, and not negative; row-major unless it is GS_STRIDED */

    gs_region region;
    int64_t start; /* of its first element in the region, in bytes */
    /* Set once the region's checksum has matched, as many views may share it. May be NULL. */
    atomic_bool *is_verified;
    bool is_big_endian;
    bool is_conjugate, is_negated; /* the stored values have yet to be made so */

    gs_encoding encoding;
    const struct gs_stored_chunk *parts; /* strided ones, from which the values are computed */
    int32_t channel_axis;                /* along which a quantized one has its scales, or -1 */
} gs_stored_chunk;

typedef struct gs_slice {
    int64_t origin[GRADSAN_MAX_RANK], shape[GRADSAN_MAX_RANK];
} gs_slice;

/* The origin of a chunk that is the whole tensor. */
extern const int64_t gs_zero_origin[GRADSAN_MAX_RANK];

void gs_row_major_strides(int32_t rank, const int64_t *shape, int64_t *strides);

/* Whether its region has a checksum that nobody has verified yet. */
bool gs_chunk_needs_verifying(const gs_stored_chunk *chunk);

/* These three take a stream of the chunk's bytes. Close it whether or not they succeed. */
bool gs_chunk_open(const gs_stored_chunk *chunk, gs_stream *stream, gradsan_error *error);
bool gs_chunk_finish(const gs_stored_chunk *chunk, gs_stream *stream, gradsan_error *error);

/* Copies the values of a box, which is not empty and counts from the chunk's own origin, to `out`,
 * where they get the given strides and the machine's byte order. */
bool gs_chunk_read(const gs_stored_chunk *chunk, gs_stream *stream, const gs_slice *box,
                   unsigned char *out, const int64_t *strides, gradsan_error *error);

/* All values of a strided chunk in row-major order, in memory that the caller frees. */
unsigned char *gs_chunk_load(const gs_stored_chunk *chunk, gradsan_error *error);

#endif
