#include "io/tensor_reader.h"

#include <stdlib.h>
#include <string.h>

#include "io/encodings.h"
#include "tensor/dtype.h"
#include "tensor/view.h"

bool gs_reader_open(gs_tensor_reader *reader, const gs_stored_tensor *tensor, int64_t elements,
                    gradsan_error *error) {
    *reader = (gs_tensor_reader){.tensor = tensor, .order = gs_order_of(tensor)};
    reader->buffer = malloc((size_t)(elements * gs_dtype(tensor->dtype)->size) + 1);
    reader->streams = calloc(tensor->chunk_count + 1, sizeof *reader->streams);
    return (reader->buffer && reader->streams) || gs_no_memory(error);
}

void gs_reader_close(gs_tensor_reader *reader) {
    for (size_t i = 0; reader->streams && i < reader->tensor->chunk_count; i++) {
        gs_stream_close(&reader->streams[i]);
    }
    free(reader->streams);
    free(reader->buffer);
    *reader = (gs_tensor_reader){0};
}

static bool decode(const gs_stored_chunk *chunk, gs_stream *stream, gradsan_error *error) {
    stream->region.size = chunk->count * gs_dtype(chunk->dtype)->size;
    stream->memory = (chunk->encoding == GS_QUANTIZED ? gs_dequantize : gs_densify)(chunk, error);
    return stream->memory != NULL;
}

/* Makes a chunk's stream ready to be read, at the cost of the one that was opened longest ago. */
static bool prepare(gs_tensor_reader *reader, size_t index, gradsan_error *error) {
    const gs_stored_chunk *chunk = &reader->tensor->chunks[index];
    gs_stream *stream = &reader->streams[index];
    if (stream->has_descriptor || stream->memory) {
        return true;
    }
    if (chunk->encoding != GS_STRIDED) {
        return decode(chunk, stream, error);
    }
    gs_stream **slot = &reader->open[reader->next_open++ % GS_MOST_OPEN_CHUNKS];
    if (*slot) {
        gs_stream_release(*slot);
    }
    *slot = stream;
    return stream->region.path || gs_chunk_open(chunk, stream, error);
}

/* Finds what the chunk has of the box, counted from the chunk's origin. False if it has nothing. */
static bool intersect(const gs_stored_chunk *chunk, const gs_slice *box, gs_slice *common) {
    for (int axis = 0; axis < chunk->rank; axis++) {
        int64_t start = box->origin[axis] - chunk->origin[axis], end = start + box->shape[axis];
        common->origin[axis] = start > 0 ? start : 0;
        common->shape[axis] =
            (end < chunk->shape[axis] ? end : chunk->shape[axis]) - common->origin[axis];
        if (common->shape[axis] <= 0) {
            return false;
        }
    }
    return true;
}

bool gs_reader_read(gs_tensor_reader *reader, const gs_slice *box, gradsan_view *view,
                    gradsan_error *error) {
    const gs_stored_tensor *tensor = reader->tensor;
    *view = (gradsan_view){.data = reader->buffer, .dtype = tensor->dtype, .rank = tensor->rank};
    int64_t stride = 1;
    for (int speed = 0; speed < tensor->rank; speed++) {
        int axis = reader->order.axes[speed];
        view->shape[axis] = box->shape[axis];
        view->strides[axis] = stride;
        stride *= box->shape[axis];
    }
    gs_slice common = {0};
    for (size_t i = 0; i < tensor->chunk_count; i++) {
        const gs_stored_chunk *chunk = &tensor->chunks[i];
        if (!intersect(chunk, box, &common)) {
            continue;
        }
        unsigned char *out = reader->buffer;
        for (int axis = 0; axis < tensor->rank; axis++) {
            int64_t within = chunk->origin[axis] + common.origin[axis] - box->origin[axis];
            out += within * view->strides[axis] * gs_dtype(tensor->dtype)->size;
        }
        if (!prepare(reader, i, error) ||
            !gs_chunk_read(chunk, &reader->streams[i], &common, out, view->strides, error)) {
            return gs_blame_region(error, &chunk->region);
        }
    }
    return true;
}

bool gs_reader_finish(gs_tensor_reader *reader, gradsan_error *error) {
    for (size_t i = 0; i < reader->tensor->chunk_count; i++) {
        const gs_stored_chunk *chunk = &reader->tensor->chunks[i];
        if (gs_chunk_needs_verifying(chunk) &&
            !(prepare(reader, i, error) && gs_chunk_finish(chunk, &reader->streams[i], error))) {
            return gs_blame_region(error, &chunk->region);
        }
    }
    return true;
}

bool gs_can_read_in_parts(const gs_stored_tensor *tensor) {
    for (size_t i = 0; i < tensor->chunk_count; i++) {
        const gs_stored_chunk *chunk = &tensor->chunks[i];
        if (chunk->encoding != GS_STRIDED || chunk->region.has_crc || chunk->region.is_deflated) {
            return false;
        }
    }
    return true;
}

bool gs_same_bits(const gs_stored_tensor *a, const gs_stored_tensor *b, bool *same,
                  gradsan_error *error) {
    *same = a->dtype == b->dtype && gs_same_shape(a, b);
    if (!*same) {
        return true;
    }
    gs_tiling tiling = gs_tiling_of((const gs_stored_tensor *const[]){a, b}, 2);
    gs_tensor_reader first = {0}, second = {0};
    bool ok = gs_reader_open(&first, a, tiling.elements, error) &&
              gs_reader_open(&second, b, tiling.elements, error);
    second.order = first.order;
    for (int64_t index = 0; ok && *same && index < tiling.count; index++) {
        gs_slice tile = gs_tile_at(&tiling, index);
        gradsan_view view;
        ok = gs_reader_read(&first, &tile, &view, error) &&
             gs_reader_read(&second, &tile, &view, error);
        *same = ok && memcmp(first.buffer, second.buffer,
                             (size_t)(gs_view_count(&view) * gs_dtype(a->dtype)->size)) == 0;
    }
    gs_reader_close(&first);
    gs_reader_close(&second);
    return ok;
}
