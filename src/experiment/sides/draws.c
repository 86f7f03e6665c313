#include "experiment/sides/draws.h"

#define SAME_LOSS 2e-6

static const char *last_state(const char *draws) {
    const char *space = strrchr(draws, ' ');
    return space ? space + 1 : draws;
}

/* What came before the first pass is not known, so the first step is taken to be like the second.
 */
static bool draws_at(const gs_sketched_run *run, int64_t step) {
    int64_t later = step ? step : 1;
    return strchr(run->facts[step].draws, ' ') ||
           (later < run->steps &&
            strcmp(run->facts[later].draws, last_state(run->facts[later - 1].draws)) != 0);
}

bool gs_draws_in_training(const gs_sketched_run *run) {
    bool draws = false;
    for (int64_t step = 0; step < run->steps; step++) {
        draws |= draws_at(run, step);
    }
    return draws;
}

bool gs_losses_agree(const gs_sketched_run *a, const gs_sketched_run *b, int64_t step) {
    return fabs(a->facts[step].loss - b->facts[step].loss) <= SAME_LOSS * fabs(a->facts[step].loss);
}

bool gs_losses_prove_draws(const gs_sketched_run *a, const gs_sketched_run *b, int64_t step,
                           int64_t steps) {
    bool all_agree = true;
    for (int64_t each = 0; each < steps; each++) {
        all_agree &= gs_losses_agree(a, b, each);
    }
    return all_agree || a->facts[step].loss == b->facts[step].loss;
}

/* A generator may advance as far for half a batch as for a whole one. So equal states prove
 * nothing if the numbers of ranks differ. */
int64_t gs_first_misaligned_step(const gs_sketched_run *a, const gs_sketched_run *b,
                                 int64_t steps) {
    for (int64_t step = 0; step < steps; step++) {
        const gs_step_facts *ours = &a->facts[step], *theirs = &b->facts[step];
        if ((draws_at(a, step) || draws_at(b, step)) &&
            (ours->ranks != theirs->ranks || strcmp(ours->draws, theirs->draws) != 0) &&
            !gs_losses_prove_draws(a, b, step, steps)) {
            return step;
        }
    }
    return steps;
}

bool gs_may_shuffle_otherwise(const gs_sketched_run *a, const gs_sketched_run *b) {
    return a->shuffles || b->shuffles ||
           strcmp(last_state(a->facts[0].draws), last_state(b->facts[0].draws)) != 0;
}
