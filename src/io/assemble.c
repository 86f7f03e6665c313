#include "io/assemble.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/tensor_reader.h"
#include "tensor/dtype.h"
#include "tensor/view.h"

/* A head with no more different bytes than this may be a constant's, as of a fresh optimizer. */
#define MOST_BYTES_OF_A_CONSTANT 4

static int compare_numbers(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static int compare_boxes(const gs_stored_chunk *a, const gs_stored_chunk *b) {
    int order = 0;
    for (int axis = 0; !order && axis < a->rank; axis++) {
        order = compare_numbers(a->origin[axis], b->origin[axis]);
    }
    for (int axis = 0; !order && axis < a->rank; axis++) {
        order = compare_numbers(a->shape[axis], b->shape[axis]);
    }
    return order;
}

static int by_box_and_saver(const void *left, const void *right) {
    const gs_saved_chunk *a = left, *b = right;
    int order = compare_boxes(&a->chunk, &b->chunk);
    return order ? order : compare_numbers(a->saver, b->saver);
}

static bool lies_within(const gs_stored_chunk *chunk, const gs_stored_tensor *tensor) {
    bool fits = chunk->rank == tensor->rank;
    for (int axis = 0; fits && axis < chunk->rank; axis++) {
        fits = chunk->origin[axis] <= tensor->shape[axis] - chunk->shape[axis];
    }
    return fits;
}

static bool overlap(const gs_stored_chunk *a, const gs_stored_chunk *b) {
    bool meet = true;
    for (int axis = 0; meet && axis < a->rank; axis++) {
        meet = a->origin[axis] < b->origin[axis] + b->shape[axis] &&
               b->origin[axis] < a->origin[axis] + a->shape[axis];
    }
    return meet;
}

/* The chunks lie within the tensor, and are sorted by their origins. */
static bool covers_once(const gs_stored_tensor *tensor) {
    const gs_stored_chunk *first = tensor->chunks, *end = first + tensor->chunk_count;
    /* All start at 0 along the axes before this one, so they are sorted along it too. */
    int axis = 0;
    while (first < end && axis < tensor->rank - 1 && end[-1].origin[axis] == 0) {
        axis++;
    }
    int64_t left = tensor->count;
    for (const gs_stored_chunk *a = first; a < end && left >= 0; a++) {
        for (const gs_stored_chunk *b = a + 1; b < end; b++) {
            if (tensor->rank && b->origin[axis] >= a->origin[axis] + a->shape[axis]) {
                break;
            }
            if (overlap(a, b)) {
                return false;
            }
        }
        left -= a->count;
    }
    return left == 0;
}

/* Makes a tensor of the chunk alone. */
static gs_stored_tensor detach(gs_stored_chunk *chunk, const gs_stored_tensor *whole) {
    chunk->origin = gs_zero_origin;
    return (gs_stored_tensor){.path = whole->path,
                              .dtype = chunk->dtype,
                              .rank = chunk->rank,
                              .shape = chunk->shape,
                              .count = chunk->count,
                              .chunks = chunk,
                              .chunk_count = 1};
}

static bool add_if_different(gs_tensor_set *set, const gs_stored_tensor *whole,
                             gs_stored_chunk original, gs_saved_chunk copy, gradsan_error *error) {
    gs_stored_tensor first = detach(&original, whole), second = detach(&copy.chunk, whole);
    bool same = false;
    if (!gs_same_bits(&first, &second, &same, error) || same) {
        return same;
    }
    char folder[32];
    (void)snprintf(folder, sizeof folder, "rank%" PRId64 "/", copy.saver);
    second.name = gs_join(set, folder, whole->name, "");
    second.chunks = gs_json_allocate(set->arena, 1, sizeof *second.chunks);
    if (!second.chunks) {
        return gs_no_memory(error);
    }
    *second.chunks = copy.chunk;
    return gs_add_tensor(set, &second, error);
}

bool gs_add_assembled(gs_tensor_set *set, gs_stored_tensor tensor, gs_saved_chunk *chunks,
                      size_t count, gradsan_error *error) {
    tensor.chunks = gs_json_allocate(set->arena, count, sizeof *tensor.chunks);
    if (!tensor.chunks) {
        return gs_no_memory(error);
    }
    bool fits = count > 0;
    for (size_t i = 0; i < count; i++) {
        fits &= lies_within(&chunks[i].chunk, &tensor);
    }
    if (fits) {
        qsort(chunks, count, sizeof *chunks, by_box_and_saver);
        tensor.dtype = chunks->chunk.dtype;
    }
    for (size_t i = 0, original = 0; fits && i < count; i++) {
        const gs_stored_chunk *chunk = &chunks[i].chunk;
        if (i && chunks[i].saver != chunks[i - 1].saver &&
            compare_boxes(chunk, &chunks[original].chunk) == 0) {
            if (!add_if_different(set, &tensor, chunks[original].chunk, chunks[i], error)) {
                return false;
            }
            continue;
        }
        original = i;
        fits = chunk->dtype == tensor.dtype;
        if (chunk->count) {
            tensor.chunks[tensor.chunk_count++] = *chunk;
        }
    }
    if (!fits || !covers_once(&tensor)) {
        tensor.unsupported = "its shards do not make up the whole of it";
        tensor.chunk_count = 0;
    }
    return gs_add_tensor(set, &tensor, error);
}

static bool looks_constant(const unsigned char *bytes, size_t size) {
    int different = 0;
    for (size_t i = 0; i < size; i++) {
        different += !memchr(bytes, bytes[i], i);
    }
    return different <= MOST_BYTES_OF_A_CONSTANT;
}

bool gs_read_head(gs_tensor_set *set, gs_stored_tensor *tensor, gradsan_error *error) {
    if (tensor->unsupported || tensor->rank < 2 || tensor->count == 0) {
        return true;
    }
    int64_t size = gs_dtype(tensor->dtype)->size, room = GS_HEAD_BYTES / size;
    gs_tensor_reader reader;
    bool read = gs_reader_open(&reader, tensor, room, error);
    gs_slice corner = {0};
    for (int speed = 0; speed < tensor->rank; speed++) {
        int axis = tensor->rank - 1 - speed;
        reader.order.axes[speed] = (uint8_t)axis;
        corner.shape[axis] = tensor->shape[axis] < room ? tensor->shape[axis] : room;
        room /= corner.shape[axis];
    }
    gradsan_view view;
    read = read && gs_reader_read(&reader, &corner, &view, error);
    size_t length = read ? (size_t)(gs_view_count(&view) * size) : 0;
    if (!looks_constant(reader.buffer, length)) {
        unsigned char *head = gs_json_allocate(set->arena, GS_HEAD_BYTES, 1);
        tensor->head = head ? memcpy(head, reader.buffer, length) : NULL;
    }
    gs_reader_close(&reader);
    return read;
}
