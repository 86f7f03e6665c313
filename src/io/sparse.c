/* PyTorch's sparse layouts. Each stored entry is a run of the trailing dense dimensions, or a block
 * of such runs. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "io/encodings.h"
#include "io/refusal.h"
#include "stats/element.h"
#include "tensor/dtype.h"

enum { MOST_PARTS = 3 };

typedef struct sparse {
    const gs_stored_chunk *chunk, *values;
    int part_count;
    unsigned char *loaded[MOST_PARTS];
    unsigned char *dense;
} sparse;

static bool misfit(gradsan_error *error) {
    return gs_refuse(error, "the parts of a sparse tensor do not fit its shape");
}

static bool out_of_range(gradsan_error *error) {
    return gs_refuse(error, "an index of a sparse tensor is out of range");
}

/* The nearest number of a 16-bit format, as its bits. */
static uint16_t round_to_16_bits(double value, const gs_dtype_traits *traits) {
    int fraction_bits = traits->digits - 1;
    unsigned infinity = 0x7FFFU >> fraction_bits << fraction_bits;
    unsigned magnitude = isnan(value) ? 0x7FFFU : infinity;
    if (isfinite(value)) {
        int lowest = ilogb(traits->smallest);
        int unit = ilogb(fmax(fabs(value), ldexp(1, lowest + fraction_bits))) - fraction_bits;
        magnitude = ((unsigned)(unit - lowest) << fraction_bits) +
                    (unsigned)nearbyint(ldexp(fabs(value), -unit));
        magnitude = magnitude < infinity ? magnitude : infinity;
    }
    return (uint16_t)(magnitude | (signbit(value) ? 0x8000U : 0));
}

#define ADD_AS(type, total, term, size)                                                            \
    for (size_t at = 0; at < (size); at += sizeof(type)) {                                         \
        type words[2];                                                                             \
        memcpy(&words[0], (total) + at, sizeof(type));                                             \
        memcpy(&words[1], (term) + at, sizeof(type));                                              \
        words[0] += words[1];                                                                      \
        memcpy((total) + at, &words[0], sizeof(type));                                             \
    }

/* Adds `size` bytes of elements in their own dtype, as PyTorch does. */
static bool add(gradsan_dtype dtype, unsigned char *total, const unsigned char *term, size_t size,
                gradsan_error *error) {
    const gs_dtype_traits *traits = gs_dtype(dtype);
    if (traits->digits == gs_dtype(GRADSAN_FLOAT64)->digits) {
        ADD_AS(double, total, term, size)
    } else if (traits->digits == gs_dtype(GRADSAN_FLOAT32)->digits) {
        ADD_AS(float, total, term, size)
    } else if (traits->digits && traits->size == 2) {
        for (size_t at = 0; at < size; at += 2) {
            double sum = gs_element_at((const char *)total + at, dtype).real +
                         gs_element_at((const char *)term + at, dtype).real;
            uint16_t bits = round_to_16_bits(sum, traits);
            memcpy(total + at, &bits, sizeof bits);
        }
    } else if (traits->digits || dtype == GRADSAN_BOOL) {
        for (size_t at = 0; at < size; at++) {
            if (traits->digits && total[at] && term[at]) {
                return gs_refuse(error, "a sparse tensor of 8-bit floats repeats an index");
            }
            total[at] |= term[at];
        }
    } else if (traits->size == 8) {
        ADD_AS(uint64_t, total, term, size)
    } else if (traits->size == 4) {
        ADD_AS(uint32_t, total, term, size)
    } else if (traits->size == 2) {
        ADD_AS(uint16_t, total, term, size)
    } else {
        ADD_AS(uint8_t, total, term, size)
    }
    return true;
}

/* Adds `count` stored values from `first` on to the dense ones from `place` on. */
static bool add_run(const sparse *tensor, int64_t place, int64_t first, int64_t count,
                    gradsan_error *error) {
    int64_t size = gs_dtype(tensor->values->dtype)->size;
    return add(tensor->values->dtype, tensor->dense + place * size,
               tensor->loaded[tensor->part_count - 1] + first * size, (size_t)(count * size),
               error);
}

/* False unless the part's element at `position` is from 0 to `last`. */
static bool read_index(const sparse *tensor, int part, int64_t position, int64_t last,
                       int64_t *index) {
    gradsan_dtype dtype = tensor->chunk->parts[part].dtype;
    const char *address = (const char *)tensor->loaded[part] + position * gs_dtype(dtype)->size;
    gs_element element = gs_element_at(address, dtype);
    *index = (int64_t)element.magnitude;
    return !gs_dtype(dtype)->digits && element.real >= 0 && *index >= 0 && *index <= last;
}

/* Whether the part has `count` entries of `each` elements. */
static bool holds(const gs_stored_chunk *part, int64_t count, int64_t each) {
    return part->count % each == 0 && part->count / each == count;
}

/* The indices are [sparse dimensions, entries]. */
static bool scatter_coordinates(const sparse *tensor, gradsan_error *error) {
    const gs_stored_chunk *chunk = tensor->chunk, *indices = &chunk->parts[0];
    if (indices->rank != 2 || indices->shape[0] > chunk->rank) {
        return misfit(error);
    }
    int64_t axes = indices->shape[0], entries = indices->shape[1];
    int64_t run = axes ? chunk->strides[axes - 1] : chunk->count;
    bool ok = holds(tensor->values, entries, run) || misfit(error);
    for (int64_t entry = 0; ok && entry < entries; entry++) {
        int64_t place = 0, index = 0;
        for (int axis = 0; axis < axes; axis++) {
            if (!read_index(tensor, 0, axis * entries + entry, chunk->shape[axis] - 1, &index)) {
                return out_of_range(error);
            }
            place += index * chunk->strides[axis];
        }
        ok = add_run(tensor, place, entry * run, run, error);
    }
    return ok;
}

/* A batch of matrices. Arrays of two are for rows and columns. */
typedef struct matrices {
    int64_t count, entries; /* the entries of each */
    int64_t block[2], blocks[2], strides[2];
    int64_t size; /* the dense elements of each */
    int major;    /* which of the two is compressed */
} matrices;

/* The compressed indices are [batch..., blocks + 1], the plain ones [batch..., entries], and the
 * values [batch..., entries, a block's rows and columns if there are blocks, dense...]. */
static bool describe_matrices(const sparse *tensor, matrices *batch) {
    const gs_stored_chunk *chunk = tensor->chunk, *compressed = &chunk->parts[0],
                          *plain = compressed + 1;
    bool has_blocks = chunk->encoding == GS_SPARSE_BSR || chunk->encoding == GS_SPARSE_BSC;
    int rows = plain->rank - 1; /* their axis */
    if (rows < 0 || rows + 2 > chunk->rank || (has_blocks && tensor->values->rank < rows + 3)) {
        return false;
    }
    for (int side = 0; side < 2; side++) {
        batch->block[side] = has_blocks ? tensor->values->shape[rows + 1 + side] : 1;
        if (batch->block[side] == 0 || chunk->shape[rows + side] % batch->block[side] != 0) {
            return false;
        }
        batch->blocks[side] = chunk->shape[rows + side] / batch->block[side];
        batch->strides[side] = chunk->strides[rows + side];
    }
    batch->major = chunk->encoding == GS_SPARSE_CSC || chunk->encoding == GS_SPARSE_BSC;
    batch->size = chunk->shape[rows] * chunk->strides[rows];
    batch->count = chunk->count / batch->size;
    batch->entries = plain->shape[rows];
    return holds(compressed, batch->count, batch->blocks[batch->major] + 1) &&
           holds(plain, batch->entries, batch->count) &&
           holds(tensor->values, plain->count,
                 batch->block[0] * batch->block[1] * batch->strides[1]);
}

static bool add_block(const sparse *tensor, const matrices *batch, int64_t matrix,
                      const int64_t at[2], int64_t entry, gradsan_error *error) {
    int64_t run = batch->block[1] * batch->strides[1];
    bool ok = true;
    for (int64_t row = 0; ok && row < batch->block[0]; row++) {
        int64_t place = (at[0] * batch->block[0] + row) * batch->strides[0] + at[1] * run;
        ok = add_run(tensor, matrix * batch->size + place, (entry * batch->block[0] + row) * run,
                     run, error);
    }
    return ok;
}

static bool scatter_matrix(const sparse *tensor, const matrices *batch, int64_t matrix,
                           gradsan_error *error) {
    int major = batch->major, minor = 1 - major;
    int64_t lines = batch->blocks[major], first = matrix * batch->entries;
    int64_t at[2] = {0}, done = 0, end = 0;
    /* A line's entries end where those of the next begin. Line -1 has none. */
    for (at[major] = -1; at[major] < lines; at[major]++) {
        int64_t position = matrix * (lines + 1) + at[major] + 1;
        if (!read_index(tensor, 0, position, at[major] < 0 ? 0 : batch->entries, &end) ||
            end < done) {
            return out_of_range(error);
        }
        for (; done < end; done++) {
            if (!read_index(tensor, 1, first + done, batch->blocks[minor] - 1, &at[minor])) {
                return out_of_range(error);
            }
            if (!add_block(tensor, batch, matrix, at, first + done, error)) {
                return false;
            }
        }
    }
    return done == batch->entries || misfit(error);
}

static bool scatter_compressed(const sparse *tensor, gradsan_error *error) {
    matrices batch = {0};
    bool ok = describe_matrices(tensor, &batch) || misfit(error);
    for (int64_t matrix = 0; ok && matrix < batch.count; matrix++) {
        ok = scatter_matrix(tensor, &batch, matrix, error);
    }
    return ok;
}

unsigned char *gs_densify(const gs_stored_chunk *chunk, gradsan_error *error) {
    bool has_coordinates = chunk->encoding == GS_SPARSE_COO;
    sparse tensor = {.chunk = chunk, .part_count = has_coordinates ? 2 : MOST_PARTS};
    tensor.values = &chunk->parts[tensor.part_count - 1];
    /* The system gives memory only to the pages that are written. */
    tensor.dense = calloc((size_t)chunk->count + 1, (size_t)gs_dtype(chunk->dtype)->size);
    bool ok = tensor.dense ||
              gs_fail(error, GRADSAN_NO_MEMORY, "a sparse tensor is too large to be made dense");
    for (int part = 0; ok && part < tensor.part_count; part++) {
        ok = (tensor.loaded[part] = gs_chunk_load(&chunk->parts[part], error)) != NULL;
    }
    if (ok && chunk->count) {
        ok = (has_coordinates ? scatter_coordinates : scatter_compressed)(&tensor, error);
    }
    for (int part = 0; part < MOST_PARTS; part++) {
        free(tensor.loaded[part]);
    }
    if (!ok) {
        free(tensor.dense);
        return NULL;
    }
    return tensor.dense;
}
