/* The ways in which a hand-written backward pass can be wrong. */
#ifndef GS_JUDGE_KERNEL_FAULTS_H
#define GS_JUDGE_KERNEL_FAULTS_H

#include "base/error.h"

/* A finding's cause, for the caller to free, or NULL on failure. `site_json` is as for gs_cause_at.
 * `words_json` is an object with the `kernel`, the `input` whose gradient is wrong, and perhaps
 *   part     the pass that is to blame, if not "backward"
 *   reader   of an overwritten tensor
 *   call     a list of what it was called with */
char *gs_kernel_cause(const char *mechanism, const char *site_json, const char *words_json,
                      gradsan_error *error);

/* The name of the function in kernels/measures.py with which a reproducer shows it. */
const char *gs_kernel_measure(const char *mechanism);

#endif
