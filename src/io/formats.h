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

bool gs_starts_as_safetensors(gs_stream *file);

/* What a file's first bytes show. */
typedef enum gs_file_look { GS_LOOKS_KNOWN, GS_LOOKS_LIKE_TEXT, GS_LOOKS_UNKNOWN } gs_file_look;
gs_file_look gs_look_at(const char *path);

/* Any file that holds tensors itself; the format is told from its first bytes. */
bool gs_read_tensor_file(gs_tensor_set *set, const char *path, gradsan_error *error);

/* A sharded checkpoint. The path of each shard becomes a key of `shards`, which may be NULL. */
bool gs_read_shard_index(gs_tensor_set *set, const char *path, gs_json *shards,
                         gradsan_error *error);

/* Adds what is at `path`: a file in any known format, or a folder. Errors name the file. Free the
 * set whether or not this succeeds. */
bool gs_tensor_set_open(gs_tensor_set *set, const char *path, gradsan_error *error);

#endif
