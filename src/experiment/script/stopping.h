/* Decides when to stop one launch of a script. */
#ifndef GS_EXPERIMENT_SCRIPT_STOPPING_H
#define GS_EXPERIMENT_SCRIPT_STOPPING_H

#include "experiment/experiment.h"
#include "run/child.h"

#define GS_STEP_TIMEOUT_VARIABLE "GRADSAN_STEP_TIMEOUT"
/* How long those that have taken their steps wait for a process that takes none. */
#define GS_PATIENCE_SECONDS 120.0

/* Returns once the child has ended, with how the script failed if it did. `folder` is that of its
 * record. It is also stopped if it takes no step for `step_timeout` seconds. */
const char *gs_stop_after_steps(gs_experiment *experiment, gs_child *child, const char *folder,
                                double step_timeout);

#endif
