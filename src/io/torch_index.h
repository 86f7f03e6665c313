/* The index of a PyTorch file, which says where each tensor lies. Python makes it from the file's
 * pickles. Its numbers are the file's own, so none is trusted.
 *
 *   index    {tensors: [tensor], files: [name], saves_ties_twice}
 *   tensor   {name, shape, chunks: [chunk]}
 *   chunk    {shape, origin?, saved_by?} and one of:
 *              {storage, dtype, offset, strides, conj?, neg?}   a view, counted in elements
 *              {storage, safetensor}                            the one of that name
 *              {encoding, parts: [view], axis?}                 as gs_encoding has them
 *              {unread}                                         the reason
 *   storage  {file, start, size, member?, big_endian?}
 *
 * A storage is some bytes of a file, or a member of the archive in those bytes. Safetensors data
 * reaches to the file's end. `file` is "" for the one that was indexed, null for the indexer's
 * copy, and else a name in the same folder. `files` names all of those that a checkpoint is made
 * of. */
#ifndef GS_IO_TORCH_INDEX_H
#define GS_IO_TORCH_INDEX_H

#include "io/tensor_set.h"

/* Adds the tensors of a PyTorch file, through the set's indexer. The path of each file that the
 * index names becomes a key of `shards`, which may be NULL. The caller names the file in errors. */
bool gs_read_pytorch(gs_tensor_set *set, const char *path, gs_json *shards, gradsan_error *error);

#endif
