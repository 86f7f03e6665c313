#include "stats/sketch.h"

#include "base/error.h"
#include "tensor/dtype.h"

/* Seeded gradients have the sizes of real ones, from 2^-13 to 2^-5, all normal in float16. */
enum { SMALLEST_EXPONENT = -13, EXPONENTS = 8 };

static double share_of(uint32_t hash) {
    return (hash >> 8) / (double)(1 << 24);
}

void gs_seed_gradients(int64_t step, double jitter, double *table) {
    uint32_t salt = gs_mix((uint32_t)step + 1);
    for (uint32_t key = 0; key < GS_KEYS; key++) {
        uint32_t hash = gs_mix(key + salt);
        double size = ldexp(1 + share_of(hash), SMALLEST_EXPONENT + (int)(hash % EXPONENTS));
        table[key] =
            (hash & EXPONENTS ? -size : size) * (1 + jitter * (2 * share_of(gs_mix(hash)) - 1));
    }
}

void gs_sketch_add(gs_sketch *whole, const gs_sketch *part, int64_t offset) {
    for (int i = 0; i < GS_KEYED_BUCKETS; i++) {
        whole->keyed[i] += part->keyed[i];
    }
    for (int i = 0; i < GS_FOLDED_BUCKETS; i++) {
        whole->folded[(offset + i) % GS_FOLDED_BUCKETS] += part->folded[i];
    }
    whole->squares += part->squares;
}

bool gs_sketch_check(const gs_sketch_item *items, size_t count, gradsan_error *error) {
    for (const gs_sketch_item *item = items; item < items + count; item++) {
        if ((unsigned)item->dtype > GRADSAN_BFLOAT16 || item->size != gs_dtype(item->dtype)->size ||
            item->count < 0 || (item->count && !item->keys)) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT,
                           "only a floating tensor of 16 bits or more, with keys, has a sketch");
        }
    }
    return true;
}
