/* The experiments, by the names that the Python package knows them by. */
#ifndef GS_EXPERIMENT_TABLE_H
#define GS_EXPERIMENT_TABLE_H

#include "experiment/experiment.h"

/* Starts the one of that name. Its header lists its options. */
gs_experiment *gs_experiment_new(const char *name, const char *options_json, gradsan_error *error);

#endif
