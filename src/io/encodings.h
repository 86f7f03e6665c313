/* Computing the values of a chunk that is not stored as they are.
 *
 * Each returns them in row-major order and the machine's byte order, in memory that the caller
 * frees. It refuses parts that do not fit each other or the chunk. */
#ifndef GS_IO_ENCODINGS_H
#define GS_IO_ENCODINGS_H

#include "io/chunk.h"

/* The chunk is float32. */
unsigned char *gs_dequantize(const gs_stored_chunk *chunk, gradsan_error *error);

/* The chunk has the dtype of its last part. Values at the same index add up. */
unsigned char *gs_densify(const gs_stored_chunk *chunk, gradsan_error *error);

#endif
