/* Reading a file, or a member of a zip archive, a piece at a time.
 *
 * Files are read and not mapped: memory stays bounded, and a file that shrinks meanwhile gives an
 * error and not a signal. Errors name the cause; the caller adds the file. */
#ifndef GS_IO_STREAM_H
#define GS_IO_STREAM_H

#include "io/inflate.h"

typedef enum gs_packing { GS_PLAIN, GS_ZIP_STORED, GS_ZIP_DEFLATED } gs_packing;

/* A run of bytes in a file. */
typedef struct gs_region {
    const char *path;
    int64_t offset, packed_size, size;
    gs_packing packing;
    uint32_t crc; /* of a zip member */
} gs_region;

/* Must not be moved while it is open. Closing a zeroed one does nothing. */
typedef struct gs_stream {
    gs_region region;
    bool is_open;
    int descriptor;
    bool in_order; /* it is a zip member whose checksum is still being taken */
    int64_t position, packed_position;
    uint32_t crc;
    gs_inflater *inflater;
    unsigned char *inflated; /* all of it, after gs_stream_allow_seeking */
} gs_stream;

/* Close the stream whether or not these succeed. */
bool gs_stream_open_file(gs_stream *stream, const char *path, gradsan_error *error);
bool gs_stream_open(gs_stream *stream, const gs_region *region, gradsan_error *error);
void gs_stream_close(gs_stream *stream);

/* Reads exactly `size` bytes. A zip member can only be read forwards. */
bool gs_stream_read(gs_stream *stream, int64_t offset, void *buffer, size_t size,
                    gradsan_error *error);

/* The same into new memory, which the caller frees. */
void *gs_stream_load(gs_stream *stream, int64_t offset, size_t size, gradsan_error *error);

/* Lets an unread zip member be read in any order. A deflated one is then held in memory. */
bool gs_stream_allow_seeking(gs_stream *stream, gradsan_error *error);

/* Reads the rest of a zip member, and checks its size and checksum. */
bool gs_stream_finish(gs_stream *stream, gradsan_error *error);

/* The unsigned little-endian number in `size` bytes. */
uint64_t gs_little_endian(const unsigned char *bytes, int size);

#endif
