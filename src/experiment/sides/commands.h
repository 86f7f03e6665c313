/* `gradsan compare` and `gradsan record`. */
#ifndef GS_EXPERIMENT_SIDES_COMMANDS_H
#define GS_EXPERIMENT_SIDES_COMMANDS_H

#include "experiment/experiment.h"

/* `{a, b}`, each as for gs_side_from. */
gs_procedure gs_compare_command;

/* `{a, output}`. The path is spelled as for gs_spelled_path. */
gs_procedure gs_record_command;

/* For `--same-as`. `{a, b}` are the spelled folders of two runs. Gives `{matches, unmatched}`: for
 * each match the names of each side, and the names that have no partner. */
gs_procedure gs_match_command;

#endif
