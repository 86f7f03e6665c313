/* Reading a file, or a member of a zip archive, a piece at a time.
 *
 * Files are read and not mapped: memory stays bounded, and a file that shrinks meanwhile gives an
 * error and not a signal. Errors name the cause; the caller adds the file. */
#ifndef GS_IO_STREAM_H
#define GS_IO_STREAM_H

#include "io/inflate.h"

/* A run of bytes in a file. */
typedef struct gs_region {
    const char *path;
    const char *member; /* its name in a zip archive, or NULL */
    int64_t offset, packed_size, size;
    bool is_deflated, has_crc;
    uint32_t crc;
} gs_region;

/* Must not be moved while it is open. Closing a zeroed one does nothing. */
typedef struct gs_stream {
    gs_region region;
    bool has_descriptor;
    int descriptor;
    int64_t position, packed_position; /* how far it has been inflated and summed */
    uint32_t crc;
    gs_inflater *inflater;
    unsigned char *memory; /* if not NULL, it holds all the bytes. The stream frees it */
} gs_stream;

/* Close the stream whether or not these succeed. A part's `size` is -1 for the rest of the file. */
bool gs_stream_open_file(gs_stream *stream, const char *path, gradsan_error *error);
bool gs_stream_open_part(gs_stream *stream, const char *path, int64_t offset, int64_t size,
                         gradsan_error *error);
bool gs_stream_open(gs_stream *stream, const gs_region *region, gradsan_error *error);
void gs_stream_close(gs_stream *stream);

/* Gives up the file descriptor until the next read. */
void gs_stream_release(gs_stream *stream);

/* Reads exactly `size` bytes. A deflated member that is read backwards is then held in memory. */
bool gs_stream_read(gs_stream *stream, int64_t offset, void *buffer, size_t size,
                    gradsan_error *error);

/* The same into new memory, which the caller frees. */
void *gs_stream_load(gs_stream *stream, int64_t offset, size_t size, gradsan_error *error);

/* If it has a checksum, reads the rest, and checks that and its size. */
bool gs_stream_finish(gs_stream *stream, gradsan_error *error);

/* Puts the region's file and member before the message. Returns false. */
bool gs_blame_region(gradsan_error *error, const gs_region *region);

/* The unsigned little-endian number in `size` bytes. */
uint64_t gs_little_endian(const unsigned char *bytes, int size);

#endif
