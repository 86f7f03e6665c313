/* The tensors in a file or a folder: their names, and where their bytes are. No data is read. */
#ifndef GS_IO_TENSOR_SET_H
#define GS_IO_TENSOR_SET_H

#include "io/json.h"
#include "io/stream.h"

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
    bool is_big_endian, is_fortran;
    int32_t rank;
    const int64_t *shape;
    int64_t count;
} gs_stored_tensor;

/* Rewrites a PyTorch file as safetensors, and returns the new file's path or NULL. */
typedef struct gs_converter {
    const char *(*convert)(void *context, const char *path, gradsan_error *error);
    void *context;
} gs_converter;

/* Start from a zeroed set with `arena`, and `converter` if there is one. */
typedef struct gs_tensor_set {
    gs_json_doc *arena; /* borrowed; it holds names, shapes and paths */
    const gs_converter *converter;
    gs_stored_tensor *tensors;
    size_t count, capacity;
    gs_json *left_out; /* the paths in a folder or an archive that are not tensors */
} gs_tensor_set;

/* Adds what is at `path`: a file in any known format, or a folder. Errors name the file. Free the
 * set whether or not this succeeds. */
bool gs_tensor_set_open(gs_tensor_set *set, const char *path, gradsan_error *error);
void gs_tensor_set_free(gs_tensor_set *set);

/* Whether the path ends as a tensor file, a shard or an index does. */
bool gs_names_tensor_file(const char *path);

/* Puts the tensor's file and member before the message. Returns false. */
bool gs_blame_tensor(gradsan_error *error, const gs_stored_tensor *tensor);

#endif
