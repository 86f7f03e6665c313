/* The tensors in a file or a folder: their names, and where their bytes are. */
#ifndef GS_IO_TENSOR_SET_H
#define GS_IO_TENSOR_SET_H

#include "io/chunk.h"
#include "json/json.h"

#define GS_HEAD_BYTES 64

typedef struct gs_stored_tensor {
    const char *name;
    /* In a folder, the name after its file's: "step1/weight". Else the same as `name`. */
    const char *long_name;
    const char *path;        /* of the file that lists it */
    const char *unsupported; /* why its values cannot be read, or NULL */
    gradsan_dtype dtype;
    int32_t rank;
    const int64_t *shape;
    int64_t count;
    gs_stored_chunk *chunks; /* unless it is unsupported, they hold each element once */
    size_t chunk_count;
    bool is_nameless; /* the format gives it no name, so it has its file's */
    bool is_tied;     /* the file says that another name has these very `chunks` */
    /* Where a format saves tied weights twice, only equal values show them. This is then the first
     * GS_HEAD_BYTES of a matrix that is no constant. Else it is NULL. */
    const unsigned char *head;
} gs_stored_tensor;

/* Returns the index of a PyTorch file, which torch_index.h describes, or NULL. It lasts until the
 * next call. Values that lie inside a pickle cannot be read in place, so it puts those in a file,
 * and names that in `copy`. */
typedef struct gs_indexer {
    const gs_json *(*index)(void *context, const char *path, const char **copy,
                            gradsan_error *error);
    void *context;
} gs_indexer;

/* Start from a zeroed set with `arena`, and `indexer` if there is one. */
typedef struct gs_tensor_set {
    gs_json_doc *arena; /* borrowed; it holds names, shapes and paths */
    const gs_indexer *indexer;
    gs_stored_tensor *tensors;
    size_t count, capacity;
    gs_json *left_out; /* the paths in a folder or an archive that are not tensors */
    gs_json *unread;   /* those that may hold tensors, and were not read */
} gs_tensor_set;

void gs_tensor_set_free(gs_tensor_set *set);

/* Whether the path ends as a tensor file, a shard or an index does. */
bool gs_names_tensor_file(const char *path);

/* Puts the tensor's file and member before the message. Returns false. */
bool gs_blame_tensor(gradsan_error *error, const gs_stored_tensor *tensor);

bool gs_same_shape(const gs_stored_tensor *a, const gs_stored_tensor *b);

/* ---- For the readers ---- */

/* Each reads whole numbers that are not negative: a list's first `limit`, or an object's member. */
bool gs_read_sizes(const gs_json *list, const char *what, int64_t *sizes, size_t limit,
                   gradsan_error *error);
bool gs_read_size(const gs_json *object, const char *key, int64_t *size, gradsan_error *error);

/* Copies a shape into the tensor, and finds its bytes. Refuses sizes that overflow. */
bool gs_set_shape(gs_tensor_set *set, gs_stored_tensor *tensor, const int64_t *shape, size_t rank,
                  int64_t element_bits, int64_t *bytes, gradsan_error *error);

/* Gives a tensor that has its dtype and shape one dense chunk, at the start of the region. */
bool gs_set_region(gs_tensor_set *set, gs_stored_tensor *tensor, const gs_region *region,
                   bool is_fortran, gradsan_error *error);

/* The tensor's strings must already be in the arena. */
bool gs_add_tensor(gs_tensor_set *set, const gs_stored_tensor *tensor, gradsan_error *error);

void gs_leave_out(gs_tensor_set *set, const char *path, bool may_hold_tensors);

/* Whether the name alone shows that a file holds no tensors. */
bool gs_names_other_file(const char *path);

/* The three strings as one, in the arena; "" if memory ran out, which the arena remembers. */
const char *gs_join(gs_tensor_set *set, const char *first, const char *second, const char *third);

/* The name without the ending that marks its format, in the arena; NULL if it has no such ending.
 */
const char *gs_without_format_ending(gs_tensor_set *set, const char *name);

/* The path up to its last slash, that included, in the arena. */
const char *gs_folder_of(gs_tensor_set *set, const char *path);

/* Whether a shard's path, which counts from its checkpoint's folder, is absolute or has "..". */
bool gs_leaves_folder(const char *shard);

bool gs_ends_with(const char *string, const char *ending); /* in any case */

#endif
