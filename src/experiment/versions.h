/* `gradsan versions`: checks one case or script under each install in turn, as one may fill a GPU.
 *
 * Its options are those of experiment/task.h, and:
 *
 *     paths   spelled: each `python` of the command, with its `~` expanded
 *     cache   spelled: the folder in which environments are kept
 *     build   what ends their names, and tells apart those of one version
 *
 * It also asks for `show {text}`, which prints what a task printed. The result is the report. */
#ifndef GS_EXPERIMENT_VERSIONS_H
#define GS_EXPERIMENT_VERSIONS_H

#include "experiment/experiment.h"

gs_procedure gs_versions;

#endif
