/* The reader of each format, and what they share. Each validates all that it can without reading
 * the data, and adds the file's tensors to the set. */
#ifndef GS_IO_FORMATS_H
#define GS_IO_FORMATS_H

#include "io/file.h"
#include "io/refusal.h"
#include "io/tensor_set.h"
#include "io/zip.h"

#define GS_NPY_MAGIC "\x93NUMPY"

/* The errors of these leave it to the caller to name the file. */
bool gs_read_safetensors(gs_tensor_set *set, gs_stream *file, gradsan_error *error);
bool gs_read_npy(gs_tensor_set *set, gs_stream *stream, gradsan_error *error);
bool gs_read_npz(gs_tensor_set *set, const gs_zip *zip, gradsan_error *error);

/* Any file that holds tensors itself; the format is told from its first bytes. */
bool gs_read_tensor_file(gs_tensor_set *set, const char *path, gradsan_error *error);

/* A sharded checkpoint. The path of each shard becomes a key of `shards`, which may be NULL. */
bool gs_read_shard_index(gs_tensor_set *set, const char *path, gs_json *shards,
                         gradsan_error *error);

bool gs_read_folder(gs_tensor_set *set, const char *path, gradsan_error *error);

/* Copies a shape into the tensor, and finds its bytes. Refuses sizes that overflow. */
bool gs_set_shape(gs_tensor_set *set, gs_stored_tensor *tensor, const int64_t *shape, size_t rank,
                  int64_t element_bits, int64_t *bytes, gradsan_error *error);

/* The tensor's strings must already be in the arena. */
bool gs_add_tensor(gs_tensor_set *set, const gs_stored_tensor *tensor, gradsan_error *error);

void gs_leave_out(gs_tensor_set *set, const char *path);

/* The three strings as one, in the arena; "" if memory ran out, which the arena remembers. */
const char *gs_join(gs_tensor_set *set, const char *first, const char *second, const char *third);

/* The name without the ending that marks its format, in the arena; NULL if it has no such ending.
 */
const char *gs_without_format_ending(gs_tensor_set *set, const char *name);

bool gs_ends_with(const char *string, const char *ending); /* in any case */

#endif
