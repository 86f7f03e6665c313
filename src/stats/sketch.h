/* Sketching tensors where they lie. stats/keyed.h says what a sketch is. Sums are in float64. */
#ifndef GS_STATS_SKETCH_H
#define GS_STATS_SKETCH_H

#include "stats/keyed.h"

/* Fills in a sketch for each item in host memory. The result does not depend on the number of
 * threads. */
bool gs_sketch_list(const gs_sketch_item *items, size_t count, gs_sketch *sketches,
                    gradsan_error *error);

/* The same in one launch on a CUDA device, with the last arguments of gs_compare_list_cuda. The
 * order of its sums varies, which shows in their last digits. */
bool gs_sketch_list_cuda(const gs_sketch_item *items, size_t count, gs_sketch *sketches, int device,
                         void *stream, const char *nvrtc, gradsan_error *error);

/* Fills `table`, which has GS_KEYS entries, with the gradient that an optimizer is given for each
 * key at this step. Each is changed by up to the share `jitter`. */
void gs_seed_gradients(int64_t step, double jitter, double *table);

/* Adds the sketch of a part that begins `offset` elements into the whole. */
void gs_sketch_add(gs_sketch *whole, const gs_sketch *part, int64_t offset);

/* Whether each item has a dtype, a size and a count that can be sketched. */
bool gs_sketch_check(const gs_sketch_item *items, size_t count, gradsan_error *error);

#endif
