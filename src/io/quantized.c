/* PyTorch's affine quantization: a value is (integer - zero point) * scale. */
#include <stdlib.h>
#include <string.h>

#include "io/encodings.h"
#include "io/refusal.h"
#include "stats/element.h"
#include "tensor/dtype.h"

enum { INTEGERS, SCALES, ZERO_POINTS, PARTS };

static void compute(const gs_stored_chunk *chunk, unsigned char *const loaded[PARTS],
                    float *values) {
    int axis = chunk->channel_axis;
    for (int64_t i = 0; i < chunk->count; i++) {
        int64_t channel = axis < 0 ? 0 : i / chunk->strides[axis] % chunk->shape[axis];
        double numbers[PARTS];
        for (int part = 0; part < PARTS; part++) {
            gradsan_dtype dtype = chunk->parts[part].dtype;
            int64_t offset = (part == INTEGERS ? i : channel) * gs_dtype(dtype)->size;
            numbers[part] = gs_element_at((const char *)loaded[part] + offset, dtype).real;
        }
        double steps = numbers[INTEGERS] - numbers[ZERO_POINTS];
        values[i] = chunk->parts[SCALES].dtype == GRADSAN_FLOAT64
                        ? (float)(steps * numbers[SCALES])
                        : (float)steps * (float)numbers[SCALES];
    }
}

unsigned char *gs_dequantize(const gs_stored_chunk *chunk, gradsan_error *error) {
    const gs_stored_chunk *parts = chunk->parts;
    int64_t channels = chunk->channel_axis < 0 ? 1 : chunk->shape[chunk->channel_axis];
    bool ok = (parts[INTEGERS].count == chunk->count && parts[SCALES].count == channels &&
               parts[ZERO_POINTS].count == channels) ||
              gs_refuse(error, "the parts of a quantized tensor do not fit its shape");
    unsigned char *loaded[PARTS] = {NULL};
    for (int part = 0; ok && part < PARTS; part++) {
        ok = (loaded[part] = gs_chunk_load(&parts[part], error)) != NULL;
    }
    float *values = ok ? calloc((size_t)chunk->count + 1, sizeof *values) : NULL;
    if (values) {
        compute(chunk, loaded, values);
    } else if (ok) {
        gs_no_memory(error);
    }
    for (int part = 0; part < PARTS; part++) {
        free(loaded[part]);
    }
    return (unsigned char *)values;
}
