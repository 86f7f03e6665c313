/* Whether a variant trains as well as eager does.
 *
 * For each seed the candidate's final held-out loss is compared with eager's. The yardstick is the
 * same comparison for an eager run whose weights were perturbed by one rounding.
 *
 * A change is relevant if it exceeds 1% of the loss or 5% of the progress made in training.
 *
 *   worse, better  The whole 95% interval of the effect is relevant. `worse` also if the candidate
 *                  diverges where eager does not.
 *   same           The whole interval is within three yardsticks of being irrelevant, the effect
 *                  is under 10%, and eager's loss moved.
 *   undecided      Neither; more seeds may settle it.
 *
 * Weights adapt to the rounding of the function that trains them, so eager's function favours
 * eager's weights, on every seed alike. The perturbed run rounds as eager does, and cannot show
 * that. So the same weights are also measured without rounding, and a control is trained without
 * it. The control's mean distance from eager is the bias. `worse` and `better` must then hold by
 * both measures, and by the unrounded one beyond its bias. `same` allows twice the bias, since the
 * candidate's rounding and eager's each stand that far from none. */
#ifndef GS_JUDGE_CONVERGENCE_H
#define GS_JUDGE_CONVERGENCE_H

#include "base/error.h"

/* Held-out losses of one seed: before training, and after it in each arm. */
typedef struct gs_seed_losses {
    double initial, eager, perturbed, candidate;
    double control; /* trained without rounding; NaN if there is none */
} gs_seed_losses;

/* Figures are relative to the size of eager's final loss or, if that is near 0, to a tenth of its
 * progress. They are NaN where the seeds cannot give them. */
typedef struct gs_convergence {
    const char *verdict; /* static */
    double effect;       /* positive if the candidate's loss is higher; infinite if it diverged */
    double low, high;    /* the effect's 95% interval */
    double yardstick;    /* the root mean square effect of one rounding, or the bias if larger */
} gs_convergence;

/* `unrounded` has the losses of the same weights, computed without rounding. If it is NULL or all
 * NaN, `seeds` alone decide. The figures are always those of `seeds`. Seeds on which eager itself
 * diverges, perturbed or not, are left out. */
gs_convergence gs_judge_convergence(const gs_seed_losses *seeds, const gs_seed_losses *unrounded,
                                    size_t count);

/* Whether a control is worth training for one seed: the candidate differs relevantly from eager,
 * and rounding shows in eager's final loss. */
bool gs_convergence_needs_control(const gs_seed_losses *seed, double unrounded_eager);

#endif
