/* The experiments on one program. Their options have the `command` that the report is of, and
 * either a `case` as for gs_case_runner or a `script` as for gs_script_runner_new. Each gives a
 * report. */
#ifndef GS_EXPERIMENT_COMMANDS_H
#define GS_EXPERIMENT_COMMANDS_H

#include "experiment/experiment.h"

/* With the option `explain`, each finding's cause is searched for. */
gs_json *gs_check_command(gs_experiment *experiment, const gs_json *options);

/* Takes `all` and `lacks_backend`, as in gs_fix_plan. */
gs_json *gs_fix_command(gs_experiment *experiment, const gs_json *options);

/* Tries the cures that every table has; with the option `if_fault`, only on a fault. */
gs_json *gs_cures_command(gs_experiment *experiment, const gs_json *options);

/* Takes `steps`, `seeds` and `seed`. */
gs_json *gs_converge_command(gs_experiment *experiment, const gs_json *options);

/* Runs nothing of the script's, and gives nothing. It refuses if the file guard cannot be set up.
 */
gs_json *gs_guard_command(gs_experiment *experiment, const gs_json *options);

#endif
