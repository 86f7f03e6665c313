#include "stats/sketch.h"

#include "base/error.h"
#include "tensor/dtype.h"

/* Seeded gradients have the sizes of real ones, from 2^-13 to 2^-5, and half precision holds them
 * exactly. A key keeps its sign, since momentum that cancels would magnify any rounding. */
enum { SMALLEST_EXPONENT = -13, EXPONENTS = 8, FRACTIONS = 128 };

void gs_seed_gradients(int64_t step, double jitter, double *table) {
    uint32_t salt = gs_mix((uint32_t)step + 1);
    for (uint32_t key = 0; key < GS_KEYS; key++) {
        uint32_t hash = gs_mix(key + salt), fraction = hash / EXPONENTS % FRACTIONS;
        double size =
            ldexp(1 + (double)fraction / FRACTIONS, SMALLEST_EXPONENT + (int)(hash % EXPONENTS));
        double noise = 2.0 * gs_mix(hash) / UINT32_MAX - 1;
        table[key] = (gs_mix(~key) & 1 ? -size : size) * (1 + jitter * noise);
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
