/* Finds each parameter's partner on the other side, with no map of names.
 *
 * Weights are matched by their fingerprints, alone or in sums. Where several start equal, as
 * constants and copied layers do, names decide. If the sides name or order things differently, the
 * gradients do, since a wrong guess would be a false alarm. */
#ifndef GS_EXPERIMENT_SIDES_MATCH_H
#define GS_EXPERIMENT_SIDES_MATCH_H

#include "experiment/sides/layout.h"

gs_matching gs_match_runs(gs_experiment *experiment, const gs_sketched_run *a,
                          const gs_sketched_run *b);

#endif
