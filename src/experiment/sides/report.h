/* The reports of `compare` and `record`. */
#ifndef GS_EXPERIMENT_SIDES_REPORT_H
#define GS_EXPERIMENT_SIDES_REPORT_H

#include "experiment/sides/blockers.h"

gs_json *gs_comparison_report(gs_json_doc *doc, const gs_comparison_story *story);

gs_json *gs_record_report(gs_json_doc *doc, const gs_side *side, const gs_sketched_run *run,
                          size_t parameters, const char *path);

#endif
