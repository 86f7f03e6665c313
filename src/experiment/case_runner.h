/* The runner for a case, which asks the driver for every run. */
#ifndef GS_EXPERIMENT_CASE_RUNNER_H
#define GS_EXPERIMENT_CASE_RUNNER_H

#include "experiment/runner.h"

/* The driver has checked it. `options` are `{report, is_compiled_anew}`. */
gs_runner *gs_case_runner(gs_experiment *experiment, const gs_json *options);

#endif
