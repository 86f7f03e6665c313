/* Measures what variants cost in a script's own steps, optimizer and data loading included. */
#ifndef GS_EXPERIMENT_SCRIPT_TIMING_H
#define GS_EXPERIMENT_SCRIPT_TIMING_H

#include "experiment/script/check.h"

/* Each variant is launched once in each round, in an order that turns. The same steps of one round
 * pair up. */
void gs_time_script(gs_runner *runner, gs_cost *costs, size_t count);

#endif
