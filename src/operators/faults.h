/* The ways in which one of PyTorch's own operators or optimizers can be wrong. */
#ifndef GS_OPERATORS_FAULTS_H
#define GS_OPERATORS_FAULTS_H

#include "base/error.h"

/* A finding's cause, for the caller to free, or NULL on failure. `site_json` is as for gs_cause_at.
 * `words_json` is an object with the `operator`, and with what the mechanism's sentence names:
 *   input    whose gradient is wrong
 *   call     a list of what it was called with
 *   path     of an optimizer, such as "fused"
 *   dtype, percent   of the weights that lose their update, and how much of it */
char *gs_operator_cause(const char *mechanism, const char *site_json, const char *words_json,
                        gradsan_error *error);

#endif
