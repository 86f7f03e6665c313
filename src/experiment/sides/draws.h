/* Whether two runs drew the same random numbers, as far as their generators' states tell. */
#ifndef GS_EXPERIMENT_SIDES_DRAWS_H
#define GS_EXPERIMENT_SIDES_DRAWS_H

#include "record/sketched.h"

/* Whether the run drew any while it trained. */
bool gs_draws_in_training(const gs_sketched_run *run);

/* Whether the losses of that step agree to the last digits. */
bool gs_losses_agree(const gs_sketched_run *a, const gs_sketched_run *b, int64_t step);

/* Whether the losses show that both drew the same at that step, of so many. One pair of losses can
 * agree by chance, so either it is equal bit for bit, or all the pairs agree. */
bool gs_losses_prove_draws(const gs_sketched_run *a, const gs_sketched_run *b, int64_t step,
                           int64_t steps);

/* The first of so many steps that may have drawn other numbers on the two sides, or else `steps`.
 */
int64_t gs_first_misaligned_step(const gs_sketched_run *a, const gs_sketched_run *b, int64_t steps);

/* Whether chance may have ordered the two sides' data in two ways. */
bool gs_may_shuffle_otherwise(const gs_sketched_run *a, const gs_sketched_run *b);

#endif
