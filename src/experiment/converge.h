/* `gradsan converge`: whether compiled code trains as well as eager mode. */
#ifndef GS_EXPERIMENT_CONVERGE_H
#define GS_EXPERIMENT_CONVERGE_H

#include "experiment/runner.h"

enum { GS_TRAINING_STEPS = 200, GS_TRAINING_SEEDS = 5 };

typedef struct gs_converge_plan {
    int64_t steps, seeds, first_seed;
} gs_converge_plan;

/* The runner's report, with its `convergence`. Each seed is finished before the next, so whatever
 * has been published is fair. */
gs_json *gs_converge(gs_runner *runner, gs_converge_plan plan);

#endif
