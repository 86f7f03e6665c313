/* Whether a step turns finite weights into NaN or infinity, from scans of their largest magnitudes.
 */
#ifndef GS_STEPS_NONFINITE_H
#define GS_STEPS_NONFINITE_H

#include "steps/rules.h"

typedef struct gs_weights gs_weights;

/* NULL if memory ran out. */
gs_weights *gs_weights_new(void);
void gs_weights_free(gs_weights *weights);

/* The number of one more weight, which is the only one of `tensors`; or -1 on failure. */
int32_t gs_weights_add(gs_weights *weights, const char *tensors, gradsan_error *error);

/* Hears of all that was scanned at one moment, before or after a step's update: each weight's
 * number and magnitude. Returns whether one has just turned non-finite. */
bool gs_weights_read(gs_weights *weights, int64_t step, bool is_after, const int32_t *numbers,
                     const double *magnitudes, size_t count);

/* Whether the latest reading showed that of this weight. */
bool gs_weights_has_turned(const gs_weights *weights, int32_t number);

/* The fact of the latest reading. Of the gradients that turned those weights, `known` could be
 * read, and `finite` of these are. The sites are of the backward pass and of the update. */
char *gs_weights_violation(gs_weights *weights, int64_t known, int64_t finite,
                           const char *pass_site, const char *update_site, gradsan_error *error);

#endif
