/* Host memory for snapshots: bounded, reused and given back.
 *
 * A store maps memory in chunks. It takes at most half of what the host has available; beyond that
 * a chunk is a temporary file, whose pages the system can write out. Pinning a chunk for a GPU
 * takes far longer than filling it, so pinned chunks are kept when they fall idle, until a trim.
 * Others are unmapped at once. A store is thread-safe. A forked child does not inherit its memory.
 */
#ifndef GS_MEMORY_STORE_H
#define GS_MEMORY_STORE_H

#include "gradsan.h"

typedef struct gs_store gs_store;

/* The Python package mirrors this. */
typedef struct gs_store_sizes {
    int64_t in_use;   /* bytes of the chunks that hold a block */
    int64_t mapped;   /* bytes of all chunks */
    int64_t in_files; /* of those */
} gs_store_sizes;

/* NULL if memory ran out. A store lasts as long as its process, since a block may. */
gs_store *gs_store_new(void);

/* A block of `size` bytes, aligned to 256, and pinned for CUDA device `device` if that is 0 or more
 * and the system allows it. `available` is what the host has left. NULL on failure. */
void *gs_store_take(gs_store *store, int64_t size, int device, int64_t available,
                    gradsan_error *error);

/* No transfer to or from the block may be under way at the next take or trim. */
void gs_store_give(gs_store *store, void *block);

/* Unmaps the chunks that have been idle for a minute or more by `now`, on the monotonic clock. Then
 * it unmaps others, until the idle ones that are left are a quarter of what is `available`; all, if
 * 0. */
void gs_store_trim(gs_store *store, int64_t available, double now);

void gs_store_measure(gs_store *store, gs_store_sizes *sizes);

#endif
