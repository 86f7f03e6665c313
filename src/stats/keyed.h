/* A sketch that knows each element by its starting weight. Shared with the CUDA kernel.
 *
 * Two runs start from the same weights, however they name, fuse, transpose or shard them. So an
 * element's *key* is its starting weight, rounded to bfloat16, and a sketch is the sum under each
 * key, folded into signed buckets. Sketches add up over shards and fused weights.
 *
 * Stored records hold sketches, so the buckets and the seeded gradients belong to their format. */
#ifndef GS_STATS_KEYED_H
#define GS_STATS_KEYED_H

#include "stats/element.h"

#define GS_KEYS 65536
#define GS_KEYED_BUCKETS 256
#define GS_FOLDED_BUCKETS 31

/* The weights 0 and 1 fill whole tensors and padding, so each has a bucket of its own. */
enum { GS_BUCKET_OF_0, GS_BUCKET_OF_1, GS_FIRST_HASHED_BUCKET };

typedef struct gs_sketch {
    double keyed[GS_KEYED_BUCKETS];
    /* Element i goes to bucket i % GS_FOLDED_BUCKETS. This serves where keys tell too little. */
    double folded[GS_FOLDED_BUCKETS];
    double squares; /* their sum */
} gs_sketch;

/* `count` consecutive, aligned elements. All but the keys have one real dtype. */
typedef struct gs_sketch_item {
    const uint16_t *keys;
    char *values;      /* NULL stands for ones, whose sketch is a fingerprint of the keys */
    const char *base;  /* if not NULL, it is subtracted from them */
    const char *table; /* if not NULL, each value is then replaced by its key's entry in this */
    int64_t count;
    gradsan_dtype dtype;
    int32_t size; /* of an element, in bytes */
} gs_sketch_item;

GS_SHARED uint32_t gs_mix(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x7feb352dU;
    bits = (bits ^ bits >> 15) * 0x846ca68bU;
    return bits ^ bits >> 16;
}

/* The two zeros are one key. */
GS_SHARED uint32_t gs_key_at(const gs_sketch_item *item, int64_t index) {
    uint32_t key = item->keys[index];
    return key == 0x8000 ? 0 : key;
}

/* Gives the key's bucket, and may change the sign of `*value`. */
GS_SHARED uint32_t gs_bucket_of(uint32_t key, double *value) {
    if (key == 0 || key == 0x3f80) {
        return key ? GS_BUCKET_OF_1 : GS_BUCKET_OF_0;
    }
    uint32_t hash = gs_mix(key);
    *value *= 1 - 2 * (int)(hash & 1);
    return GS_FIRST_HASHED_BUCKET +
           ((hash >> 16) * (GS_KEYED_BUCKETS - GS_FIRST_HASHED_BUCKET) >> 16);
}

/* `dtype` and `size` are the item's. Where they are constants, the choices fall away. */
GS_SHARED double gs_sketch_take(const gs_sketch_item *item, int64_t index, uint32_t key,
                                gradsan_dtype dtype, int64_t size) {
    if (!item->values) {
        return 1;
    }
    char *at = item->values + index * size;
    double value = gs_element_at(at, dtype).real;
    if (item->base) {
        value -= gs_element_at(item->base + index * size, dtype).real;
    }
    /* A device would copy bytes one by one. */
    if (item->table && size == sizeof(uint16_t)) {
        *(uint16_t *)at = ((const uint16_t *)item->table)[key];
    } else if (item->table && size == sizeof(uint32_t)) {
        *(uint32_t *)at = ((const uint32_t *)item->table)[key];
    } else if (item->table) {
        *(uint64_t *)at = ((const uint64_t *)item->table)[key];
    }
    return value;
}

#endif
