/* Other installs of PyTorch: making them, and keeping ours from leaking into them. */
#ifndef GS_EXPERIMENT_INSTALLS_H
#define GS_EXPERIMENT_INSTALLS_H

#include "experiment/experiment.h"

/* The versions in a list such as `2.10.0,2.14`, each once. NULL if it holds anything else. */
gs_json *gs_parse_versions(gs_json_doc *doc, const char *list, gradsan_error *error);

/* The changes to our environment for another interpreter, as gs_child_start takes them. Paths to
 * the user's own modules stay. */
gs_json *gs_foreign_variables(gs_json_doc *doc);

/* The interpreter of a cached environment with this PyTorch, which is made if need be. NULL, with
 * the cause in `failure`, if it cannot be. `options` are those of experiment/versions.h. */
const char *gs_provide_install(gs_experiment *experiment, const gs_json *options,
                               const char *version, const char **failure);

#endif
