/* Hazards as entries of a report. */
#ifndef GS_GRAPH_DESCRIBE_H
#define GS_GRAPH_DESCRIBE_H

#include "graph/hazards.h"

/* A JSON array with an entry for each hazard, in the analysis's order: its mechanism, line, stage,
 * message and path. The caller frees it. NULL on failure. */
char *gs_describe_hazards(const gs_analysis *analysis, gradsan_error *error);

#endif
