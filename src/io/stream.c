#include "io/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/crc32.h"
#include "io/refusal.h"

#define PIECE_BYTES ((size_t)1 << 15)

static size_t at_most(int64_t size, size_t limit) {
    return (uint64_t)size < limit ? (size_t)size : limit;
}

static bool hold_descriptor(gs_stream *stream, gradsan_error *error) {
    if (!stream->has_descriptor) {
        /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
        stream->descriptor = open(stream->region.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        stream->has_descriptor = stream->descriptor >= 0;
    }
    return stream->has_descriptor || gs_system_failure(error);
}

void gs_stream_release(gs_stream *stream) {
    if (stream->has_descriptor) {
        close(stream->descriptor);
    }
    stream->has_descriptor = false;
}

static bool read_packed(gs_stream *stream, int64_t offset, unsigned char *buffer, size_t size,
                        gradsan_error *error) {
    if (!hold_descriptor(stream, error)) {
        return false;
    }
    for (size_t done = 0; done < size;) {
        ssize_t taken = pread(stream->descriptor, buffer + done, size - done,
                              stream->region.offset + offset + (int64_t)done);
        if (taken == 0) {
            return gs_refuse(error, "it was truncated while it was being read");
        }
        if (taken < 0 && errno != EINTR) {
            return gs_system_failure(error);
        }
        done += taken > 0 ? (size_t)taken : 0;
    }
    return true;
}

static bool next_packed(void *context, void *buffer, size_t *size, gradsan_error *error) {
    gs_stream *stream = context;
    int64_t offset = stream->packed_position;
    *size = at_most(stream->region.packed_size - offset, *size);
    stream->packed_position += (int64_t)*size;
    return read_packed(stream, offset, buffer, *size, error);
}

/* Starts inflating and summing from the first byte. */
static bool rewind_stream(gs_stream *stream, gradsan_error *error) {
    stream->position = stream->packed_position = stream->crc = 0;
    gs_inflater_free(stream->inflater);
    stream->inflater =
        stream->region.is_deflated ? gs_inflater_new(next_packed, stream, error) : NULL;
    return stream->inflater || !stream->region.is_deflated;
}

bool gs_stream_open(gs_stream *stream, const gs_region *region, gradsan_error *error) {
    *stream = (gs_stream){.region = *region};
    return hold_descriptor(stream, error) && rewind_stream(stream, error);
}

bool gs_stream_open_file(gs_stream *stream, const char *path, gradsan_error *error) {
    struct stat status;
    if (!gs_stream_open(stream, &(gs_region){.path = path}, error)) {
        return false;
    }
    if (fstat(stream->descriptor, &status) != 0) {
        return gs_system_failure(error);
    }
    stream->region.size = stream->region.packed_size = status.st_size;
    return S_ISREG(status.st_mode) || gs_refuse(error, "it is not a regular file");
}

void gs_stream_close(gs_stream *stream) {
    gs_stream_release(stream);
    gs_inflater_free(stream->inflater);
    free(stream->memory);
    *stream = (gs_stream){0};
}

/* Reads a zip member up to `end`, into `buffer` unless that is NULL. */
static bool advance(gs_stream *stream, int64_t end, unsigned char *buffer, gradsan_error *error) {
    unsigned char discarded[PIECE_BYTES];
    for (size_t done = 0; stream->position < end;) {
        unsigned char *piece = buffer ? buffer + done : discarded;
        size_t wanted = at_most(end - stream->position, buffer ? 8 * PIECE_BYTES : PIECE_BYTES);
        size_t size = wanted;
        if (stream->inflater ? !gs_inflate(stream->inflater, piece, &size, error)
                             : !next_packed(stream, piece, &size, error)) {
            return false;
        }
        if (size < wanted) {
            return gs_refuse(error, "it inflates to less than its stated size of %" PRId64 " bytes",
                             stream->region.size);
        }
        if (stream->region.has_crc && !gs_crc32(&stream->crc, piece, size)) {
            stream->crc = stream->region.crc;
        }
        stream->position += (int64_t)size;
        done += size;
    }
    return true;
}

static bool holds(const gs_stream *stream, int64_t offset, size_t size, gradsan_error *error) {
    int64_t total = stream->region.size;
    return (offset >= 0 && offset <= total && size <= (uint64_t)(total - offset)) ||
           gs_refuse(error, "it is truncated: it ends after %" PRId64 " bytes", total);
}

bool gs_stream_open_part(gs_stream *stream, const char *path, int64_t offset, int64_t size,
                         gradsan_error *error) {
    if (!gs_stream_open_file(stream, path, error) ||
        !holds(stream, offset, size < 0 ? 0 : (size_t)size, error)) {
        return false;
    }
    stream->region.offset = offset;
    stream->region.size = stream->region.packed_size =
        size < 0 ? stream->region.size - offset : size;
    return true;
}

static bool inflate_whole(gs_stream *stream, gradsan_error *error) {
    stream->memory = malloc((size_t)stream->region.size);
    return (stream->memory || gs_no_memory(error)) && rewind_stream(stream, error) &&
           advance(stream, stream->region.size, stream->memory, error);
}

bool gs_stream_read(gs_stream *stream, int64_t offset, void *buffer, size_t size,
                    gradsan_error *error) {
    bool goes_back = offset < stream->position;
    if (!holds(stream, offset, size, error) ||
        (goes_back && stream->inflater && !stream->memory && !inflate_whole(stream, error))) {
        return false;
    }
    if (stream->memory) {
        memcpy(buffer, stream->memory + offset, size);
        return true;
    }
    if (goes_back || !(stream->inflater || stream->region.has_crc)) {
        return read_packed(stream, offset, buffer, size, error);
    }
    return advance(stream, offset, NULL, error) &&
           advance(stream, offset + (int64_t)size, buffer, error);
}

void *gs_stream_load(gs_stream *stream, int64_t offset, size_t size, gradsan_error *error) {
    if (!holds(stream, offset, size, error)) {
        return NULL;
    }
    void *bytes = calloc(size + 1, 1);
    if (!bytes) {
        gs_no_memory(error);
    } else if (!gs_stream_read(stream, offset, bytes, size, error)) {
        free(bytes);
        return NULL;
    }
    return bytes;
}

bool gs_stream_finish(gs_stream *stream, gradsan_error *error) {
    if (!stream->region.has_crc) {
        return true;
    }
    unsigned char extra = 0;
    size_t extra_size = stream->inflater ? 1 : 0;
    if (!advance(stream, stream->region.size, NULL, error) ||
        (stream->inflater && !gs_inflate(stream->inflater, &extra, &extra_size, error))) {
        return false;
    }
    if (extra_size) {
        return gs_refuse(error, "it inflates past its stated size of %" PRId64 " bytes",
                         stream->region.size);
    }
    return stream->crc == stream->region.crc ||
           gs_refuse(error, "it is corrupt: its CRC-32 checksum does not match");
}

bool gs_blame_region(gradsan_error *error, const gs_region *region) {
    if (region->member) {
        gs_blame(error, region->member);
    }
    return gs_blame(error, region->path);
}

uint64_t gs_little_endian(const unsigned char *bytes, int size) {
    uint64_t number = 0;
    while (size-- > 0) {
        number = number << 8 | bytes[size];
    }
    return number;
}
