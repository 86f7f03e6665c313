/* Trains one arm of `converge`: the script itself, with its data and its optimizer. */
#ifndef GS_EXPERIMENT_SCRIPT_TRAINING_H
#define GS_EXPERIMENT_SCRIPT_TRAINING_H

#include "experiment/script/check.h"

/* The curve has the first step's loss, and then the mean since each checkpoint before. */
gs_training gs_train_script(gs_runner *runner, const gs_training_plan *plan);

#endif
