/* The CRC-32 of zip archives. */
#ifndef GS_IO_CRC32_H
#define GS_IO_CRC32_H

#include "gradsan.h"

/* Extends `*crc`, which starts at 0, by `size` bytes, below 4 GB. False if there is no zlib. */
bool gs_crc32(uint32_t *crc, const void *bytes, size_t size);

#endif
