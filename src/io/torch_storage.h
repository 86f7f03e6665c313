/* Finding the bytes that the index of a PyTorch file points to. Each archive and each header is
 * read once, however many tensors lie in it. torch_index.h describes a `storage`. */
#ifndef GS_IO_TORCH_STORAGE_H
#define GS_IO_TORCH_STORAGE_H

#include "io/tensor_set.h"

/* Start from one that is zeroed but for its first three members. */
typedef struct gs_storages {
    gs_tensor_set *set;
    const char *path, *copy; /* the file that was indexed, and the indexer's */
    gs_json_doc *doc;        /* for what is needed only while the index is read */
    gs_json *numbers;        /* of the containers, by their places */
    struct gs_container *containers;
    size_t count, capacity;
} gs_storages;

void gs_storages_free(gs_storages *storages);

/* Fills in the chunk's region, `is_verified` and `is_big_endian`. */
bool gs_find_storage(gs_storages *storages, const gs_json *storage, gs_stored_chunk *chunk,
                     gradsan_error *error);

/* Fills in all but the origin of a chunk in safetensors data, or else says why it is `unread`. */
bool gs_find_safetensor(gs_storages *storages, const gs_json *storage, const char *name,
                        gs_stored_chunk *chunk, const char **unread, gradsan_error *error);

#endif
