/* Reading a box of a strided chunk with few system calls, and in bounded memory. */
#include "io/chunk.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "tensor/dtype.h"

/* The most that is read at once in order to be rearranged. It stays in the cache meanwhile. */
#define LARGEST_SPAN_BYTES (1 << 16)

/* Reading this much costs about as much as one more system call. */
#define CHEAP_SPAN_BYTES (1 << 13)

#define HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

const int64_t gs_zero_origin[GRADSAN_MAX_RANK] = {0};

/* Its strides count bytes. */
typedef struct axis {
    int64_t extent, from, to;
} axis;

typedef struct transfer {
    const gs_stored_chunk *chunk;
    gs_stream *stream;
    int size; /* of an element */
    int rank;
    axis axes[GRADSAN_MAX_RANK]; /* the one that varies fastest in the output comes first */
    unsigned char *span;
} transfer;

void gs_row_major_strides(int32_t rank, const int64_t *shape, int64_t *strides) {
    for (int k = rank - 1; k >= 0; k--) {
        strides[k] = k == rank - 1 ? 1 : strides[k + 1] * shape[k + 1];
    }
}

#define SWAP_EACH(bits, bytes, size)                                                               \
    for (size_t at = 0; at < (size); at += (bits) / 8) {                                           \
        uint##bits##_t word;                                                                       \
        memcpy(&word, (bytes) + at, sizeof word);                                                  \
        word = __builtin_bswap##bits(word);                                                        \
        memcpy((bytes) + at, &word, sizeof word);                                                  \
    }

static void swap_bytes(unsigned char *bytes, size_t size, size_t word_size) {
    if (word_size == 2) {
        SWAP_EACH(16, bytes, size)
    } else if (word_size == 4) {
        SWAP_EACH(32, bytes, size)
    } else if (word_size == 8) {
        SWAP_EACH(64, bytes, size)
    }
}

/* The word is little-endian. */
static void negate(unsigned char *word, size_t size, bool is_float) {
    if (is_float) {
        word[size - 1] ^= 0x80;
        return;
    }
    for (unsigned carry = 1, i = 0; i < size; i++, carry >>= 8) {
        carry += word[i] ^ 0xFFU;
        word[i] = (unsigned char)carry;
    }
}

/* Turns stored elements into values. */
static void resolve(const gs_stored_chunk *chunk, unsigned char *bytes, size_t size) {
    const gs_dtype_traits *traits = gs_dtype(chunk->dtype);
    size_t word_size = (size_t)(traits->is_complex ? traits->size / 2 : traits->size);
    if (chunk->is_big_endian) {
        swap_bytes(bytes, size, word_size);
    }
    for (size_t at = 0; (chunk->is_conjugate || chunk->is_negated) && at < size; at += word_size) {
        bool is_imaginary = at % (size_t)traits->size != 0;
        if (chunk->is_negated != (chunk->is_conjugate && is_imaginary)) {
            negate(bytes + at, word_size, traits->digits > 0);
        }
    }
    if (HOST_IS_BIG_ENDIAN) {
        swap_bytes(bytes, size, word_size);
    }
}

static bool read_span(const transfer *job, int64_t offset, unsigned char *out, int64_t size,
                      gradsan_error *error) {
    if (!gs_stream_read(job->stream, offset, out, (size_t)size, error)) {
        return false;
    }
    resolve(job->chunk, out, (size_t)size);
    return true;
}

/* With a constant size, memcpy becomes one instruction. */
#define COPY_EACH(size, along, in, out)                                                            \
    for (int64_t i = 0; i < (along).extent; i++) {                                                 \
        memcpy((out) + i * (along).to, (in) + i * (along).from, size);                             \
    }

static void copy_row(axis row, int size, const unsigned char *from, unsigned char *to) {
    if (row.from == size && row.to == size) {
        memcpy(to, from, (size_t)(row.extent * size));
    } else if (size == 2) {
        COPY_EACH(2, row, from, to)
    } else if (size == 4) {
        COPY_EACH(4, row, from, to)
    } else {
        COPY_EACH((size_t)size, row, from, to)
    }
}

static void copy_axes(const transfer *job, int last, const unsigned char *from, unsigned char *to) {
    axis along = job->axes[last];
    if (last == 0) {
        copy_row(along, job->size, from, to);
        return;
    }
    for (int64_t i = 0; i < along.extent; i++) {
        copy_axes(job, last - 1, from + i * along.from, to + i * along.to);
    }
}

/* Halves the box until each part is one run on both sides, or lies in a span of the file that is
 * short and has few gaps. The parts are read in the file's order. */
static bool read_halves(transfer *job, int64_t offset, unsigned char *out, gradsan_error *error) {
    int64_t wanted = job->size, span = job->size;
    bool same_layout = true;
    axis *widest = NULL;
    for (axis *one = job->axes; one < job->axes + job->rank; one++) {
        if (one->extent > 1) {
            wanted *= one->extent;
            span += (one->extent - 1) * one->from;
            same_layout &= one->from == one->to;
            widest = !widest || one->from > widest->from ? one : widest;
        }
    }
    if (!widest || (same_layout && span == wanted)) {
        return read_span(job, offset, out, span, error);
    }
    if (span <= CHEAP_SPAN_BYTES || (span <= LARGEST_SPAN_BYTES && span / 2 <= wanted)) {
        if (!job->span && !(job->span = malloc(LARGEST_SPAN_BYTES))) {
            return gs_no_memory(error);
        }
        if (!read_span(job, offset, job->span, span, error)) {
            return false;
        }
        copy_axes(job, job->rank - 1, job->span, out);
        return true;
    }
    int64_t extent = widest->extent, half = extent / 2;
    widest->extent = half;
    bool read = read_halves(job, offset, out, error);
    widest->extent = extent - half;
    read = read && read_halves(job, offset + half * widest->from, out + half * widest->to, error);
    widest->extent = extent;
    return read;
}

static void add_axis(transfer *job, axis added) {
    int place = job->rank++;
    for (; place > 0 && job->axes[place - 1].to > added.to; place--) {
        job->axes[place] = job->axes[place - 1];
    }
    job->axes[place] = added;
}

bool gs_chunk_read(const gs_stored_chunk *chunk, gs_stream *stream, const gs_slice *box,
                   unsigned char *out, const int64_t *strides, gradsan_error *error) {
    transfer job = {.chunk = chunk, .stream = stream, .size = gs_dtype(chunk->dtype)->size};
    int64_t offset = chunk->start;
    for (int k = 0; k < chunk->rank; k++) {
        offset += box->origin[k] * chunk->strides[k] * job.size;
        if (box->shape[k] > 1) {
            add_axis(&job,
                     (axis){box->shape[k], chunk->strides[k] * job.size, strides[k] * job.size});
        }
    }
    bool read = read_halves(&job, offset, out, error);
    free(job.span);
    return read;
}

bool gs_chunk_needs_verifying(const gs_stored_chunk *chunk) {
    return chunk->region.has_crc && !(chunk->is_verified && atomic_load(chunk->is_verified));
}

bool gs_chunk_open(const gs_stored_chunk *chunk, gs_stream *stream, gradsan_error *error) {
    gs_region region = chunk->region;
    region.has_crc = gs_chunk_needs_verifying(chunk);
    return gs_stream_open(stream, &region, error);
}

bool gs_chunk_finish(const gs_stored_chunk *chunk, gs_stream *stream, gradsan_error *error) {
    if (!gs_stream_finish(stream, error)) {
        return false;
    }
    if (chunk->is_verified) {
        atomic_store(chunk->is_verified, true);
    }
    return true;
}

unsigned char *gs_chunk_load(const gs_stored_chunk *chunk, gradsan_error *error) {
    gs_slice whole = {0};
    int64_t strides[GRADSAN_MAX_RANK];
    memcpy(whole.shape, chunk->shape, (size_t)chunk->rank * sizeof *whole.shape);
    gs_row_major_strides(chunk->rank, chunk->shape, strides);
    gs_stream stream = {0};
    unsigned char *values = calloc((size_t)chunk->count + 1, (size_t)gs_dtype(chunk->dtype)->size);
    bool read = (values || gs_no_memory(error)) && gs_chunk_open(chunk, &stream, error) &&
                (!chunk->count || gs_chunk_read(chunk, &stream, &whole, values, strides, error)) &&
                gs_chunk_finish(chunk, &stream, error);
    gs_stream_close(&stream);
    if (!read) {
        free(values);
        return NULL;
    }
    return values;
}
