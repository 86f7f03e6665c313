#include "stats/cpu/stage.h"

#include "tensor/dtype.h"

/* Up to here a double holds every integer, and every difference of two. */
#define EXACT_INTEGERS 0x1p52

static inline void copy_elements(char *to, const char *from, int64_t step, int64_t count,
                                 int64_t size) {
    for (int64_t index = 0; index < count; index++) {
        memcpy(to + index * size, from + index * step, (size_t)size);
    }
}

/* A constant size turns each memcpy into one move. */
static void copy_run(char *to, const char *from, int64_t stride, int64_t count, int64_t size) {
    if (stride == 1) {
        memcpy(to, from, (size_t)(count * size));
    } else if (size == 2) {
        copy_elements(to, from, stride * 2, count, 2);
    } else if (size == 4) {
        copy_elements(to, from, stride * 4, count, 4);
    } else if (size == 8) {
        copy_elements(to, from, stride * 8, count, 8);
    } else {
        copy_elements(to, from, stride * size, count, size);
    }
}

gs_block gs_gather(const gs_operand *operand, int64_t start, int64_t count, gs_stage *stage) {
    int64_t size = operand->size;
    int64_t padded = (count + GS_GRAIN - 1) / GS_GRAIN * GS_GRAIN;
    gs_block block = {stage->gathered, operand->dtype, size, count, padded};
    if (gs_walk_is_dense(&operand->walk) && count == padded) {
        block.data = operand->data + start * size;
        return block;
    }
    for (int64_t done = 0; done < count;) {
        int64_t run = gs_walk_run(&operand->walk, start + done, count - done);
        copy_run(stage->gathered + done * size, gs_operand_address(operand, start + done),
                 operand->walk.axes[0].stride, run, size);
        done += run;
    }
    memset(stage->gathered + count * size, 0, (size_t)((padded - count) * size));
    return block;
}

static bool widen_integers(const gs_block *block, char *widened) {
    bool exact = true;
    for (int64_t index = 0; index < block->padded; index++) {
        double number = gs_element_at(block->data + index * block->size, block->dtype).real;
        exact &= fabs(number) < EXACT_INTEGERS;
        memcpy(widened + index * 8, &number, sizeof number);
    }
    return exact;
}

gs_block gs_convert(const gs_block *block, const gs_kernels *kernels, gs_stage *stage) {
    if (block->dtype < GS_KERNEL_DTYPES) {
        return *block;
    }
    const gs_dtype_traits *traits = gs_dtype(block->dtype);
    if (traits->digits && !traits->is_complex) {
        kernels->widen_float8(block->data, block->dtype, block->padded, stage->converted);
        return (gs_block){stage->converted, GRADSAN_FLOAT32, 4, block->count, block->padded};
    }
    bool exact = !traits->is_complex && widen_integers(block, stage->converted);
    return (gs_block){exact ? stage->converted : NULL, GRADSAN_FLOAT64, 8, block->count,
                      block->padded};
}

bool gs_is_zero(const gs_block *block) {
    uint64_t signs = 0;
    for (int64_t bit = block->size * 8 - 1; bit < 64; bit += block->size * 8) {
        signs |= (uint64_t)1 << bit;
    }
    uint64_t bits = 0;
    for (int64_t offset = 0; offset < block->padded * block->size; offset += 8) {
        bits |= gs_read64(block->data + offset);
    }
    return (bits & ~signs) == 0;
}
