/* The tensors in a file or a folder: their names, and where their bytes are. No data is read. */
#ifndef GS_IO_TENSOR_SET_H
#define GS_IO_TENSOR_SET_H

#include "io/stream.h"
#include "json/json.h"

typedef struct gs_stored_tensor {
    const char *name;
    /* In a folder, the name after its file's: "step1/weight". Else the same as `name`. */
    const char *long_name;
    bool is_nameless; /* the format gives it no name, so it has its file's */
    gs_region region;
    const char *member; /* its name in a zip archive, or NULL */
    int64_t start;      /* of its first element, in the region */
    gradsan_dtype dtype;
    const char *unsupported; /* why its values cannot be read, or NULL */
    bool is_tied;            /* the file says that another name has the same bytes */
    bool is_big_endian, is_fortran;
    int32_t rank;
    const int64_t *shape;
    int64_t count;
} gs_stored_tensor;

/* Rewrites a PyTorch file as safetensors, and returns the new file's path or NULL. For the
 * `.metadata` of a distributed checkpoint, `files` gets the names of those beside it that it read.
 */
typedef struct gs_converter {
    const char *(*convert)(void *context, const char *path, const gs_json **files,
                           gradsan_error *error);
    void *context;
} gs_converter;

/* Start from a zeroed set with `arena`, and `converter` if there is one. */
typedef struct gs_tensor_set {
    gs_json_doc *arena; /* borrowed; it holds names, shapes and paths */
    const gs_converter *converter;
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

/* ---- For the readers ---- */

/* Copies a shape into the tensor, and finds its bytes. Refuses sizes that overflow. */
bool gs_set_shape(gs_tensor_set *set, gs_stored_tensor *tensor, const int64_t *shape, size_t rank,
                  int64_t element_bits, int64_t *bytes, gradsan_error *error);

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

bool gs_ends_with(const char *string, const char *ending); /* in any case */

#endif
