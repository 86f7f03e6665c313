/* Which of a graph's tensors a comparison could not judge, and why. */
#ifndef GS_JUDGE_LEFT_OUT_H
#define GS_JUDGE_LEFT_OUT_H

#include "judge/comparison.h"

/* For a judged comparison, with its labels as for gs_ledger_enter: an array with its Coverage fact
 * (ledger/facts.h), which is empty if it has only what was passed to recorded operators. In a job
 * that `is_watched`, a tensor that overflowed is left out too. `obstacles_json` lists the operators
 * that hid some tensors. The caller frees the result, which is NULL on failure. */
char *gs_comparison_coverage(const gs_comparison *comparison, const char *labels_json,
                             bool is_watched, const char *obstacles_json, gradsan_error *error);

#endif
