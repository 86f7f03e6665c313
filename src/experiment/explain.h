/* Turns findings into causes that are confirmed by intervention. */
#ifndef GS_EXPERIMENT_EXPLAIN_H
#define GS_EXPERIMENT_EXPLAIN_H

#include "experiment/runner.h"

/* The findings of the runner's report, one for each independent cause. */
gs_json *gs_explain(gs_runner *runner);

#endif
