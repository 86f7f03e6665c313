/* Adds what further launches have shown to the report of the watched one. */
#ifndef GS_EXPERIMENT_SCRIPT_JOIN_H
#define GS_EXPERIMENT_SCRIPT_JOIN_H

#include "experiment/script/results.h"

/* As its `eager` check. A `doubt` rules out a pass. */
void gs_join_result(gs_json_doc *doc, gs_json *report, const gs_script_result *result);

#endif
