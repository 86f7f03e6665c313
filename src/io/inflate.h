/* Deflated data and CRC-32 through the system's zlib, which is loaded on first use so that building
 * needs nothing of it. */
#ifndef GS_IO_INFLATE_H
#define GS_IO_INFLATE_H

#include "gradsan.h"

typedef struct gs_inflater gs_inflater;

/* Fills `buffer` with up to `*size` compressed bytes and sets `*size`, to 0 at their end. */
typedef bool gs_inflater_source(void *context, void *buffer, size_t *size, gradsan_error *error);

/* Fails with GRADSAN_UNAVAILABLE if there is no zlib. */
gs_inflater *gs_inflater_new(gs_inflater_source *source, void *context, gradsan_error *error);
void gs_inflater_free(gs_inflater *inflater);

/* Inflates `*size` bytes, below 4 GB, or lowers `*size` if the data ends first. */
bool gs_inflate(gs_inflater *inflater, void *buffer, size_t *size, gradsan_error *error);

/* Extends `*crc` by `size` bytes, below 4 GB. False if there is no zlib. */
bool gs_zlib_crc32(uint32_t *crc, const void *bytes, size_t size);

#endif
