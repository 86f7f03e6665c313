/* Whether a variant trains as well as eager does.
 *
 * For each seed the candidate's final held-out loss is compared with eager's. The yardstick is the
 * same comparison for an eager run whose weights were perturbed by one rounding.
 *
 * A change is relevant if it exceeds 1% of the loss or 5% of the progress made in training.
 *
 *   worse, better  The whole 95% interval of the effect is relevant. `worse` also if the candidate
 *                  diverges where eager does not.
 *   same           The whole interval is within three yardsticks of being irrelevant, and eager's
 *                  loss moved.
 *   undecided      Neither; more seeds may settle it. */
#ifndef GS_JUDGE_CONVERGENCE_H
#define GS_JUDGE_CONVERGENCE_H

#include "base/error.h"

/* Held-out losses of one seed: before training, and after it in each arm. */
typedef struct gs_seed_losses {
    double initial, eager, perturbed, candidate;
} gs_seed_losses;

/* Figures are relative to the size of eager's final loss or, if that is near 0, to a tenth of its
 * progress. They are NaN where the seeds cannot give them. */
typedef struct gs_convergence {
    const char *verdict; /* static */
    double effect;       /* positive if the candidate's loss is higher; infinite if it diverged */
    double low, high;    /* the effect's 95% interval */
    double yardstick;    /* the root mean square effect of one rounding */
} gs_convergence;

/* Seeds on which eager itself diverges, perturbed or not, are left out. */
gs_convergence gs_judge_convergence(const gs_seed_losses *seeds, size_t count);

#endif
