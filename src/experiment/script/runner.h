/* The runner for a script, which launches it for every run. */
#ifndef GS_EXPERIMENT_SCRIPT_RUNNER_H
#define GS_EXPERIMENT_SCRIPT_RUNNER_H

#include "experiment/runner.h"

/* What the first check is for. */
typedef struct gs_purpose {
    const char *command;
    bool lists_suspects; /* Searches and cures may follow. */
    bool trains;         /* `--steps` is the length of the training, and not of the check. */
} gs_purpose;

/* Checks the script. `options` are those of gs_script_from, and may have a spelled `dump`. */
gs_runner *gs_script_runner_new(gs_experiment *experiment, const gs_json *options,
                                gs_purpose purpose);

#endif
