/* Making whole tensors of the chunks that the ranks of a job saved. */
#ifndef GS_IO_ASSEMBLE_H
#define GS_IO_ASSEMBLE_H

#include "io/tensor_set.h"

typedef struct gs_saved_chunk {
    gs_stored_chunk chunk;
    int64_t saver; /* the rank */
} gs_saved_chunk;

/* Adds the tensor, which has its name, path and shape. It is unsupported unless the chunks cover
 * each element once. They are reordered.
 *
 * Ranks that do not consult each other all save what they all hold. The lowest rank's copy counts.
 * Another that differs from it is added as a tensor of its own, as in "rank1/weight". */
bool gs_add_assembled(gs_tensor_set *set, gs_stored_tensor tensor, gs_saved_chunk *chunks,
                      size_t count, gradsan_error *error);

/* Fills in `head`, for a tensor of a format that saves tied weights twice. */
bool gs_read_head(gs_tensor_set *set, gs_stored_tensor *tensor, gradsan_error *error);

#endif
