/* Compares the settings of two optimizers' groups. */
#ifndef GS_EXPERIMENT_SIDES_SETTINGS_H
#define GS_EXPERIMENT_SIDES_SETTINGS_H

#include "experiment/sides/cells.h"

/* Those that differ, in words; or NULL. */
const char *gs_tell_settings(gs_json_doc *doc, const gs_json *ours, const gs_json *theirs);

#endif
