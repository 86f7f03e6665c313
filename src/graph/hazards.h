/* Places in a graph where a known mechanism can make the gradients wrong. */
#ifndef GS_GRAPH_HAZARDS_H
#define GS_GRAPH_HAZARDS_H

#include "graph/rules.h"

/* The analysis borrows `graph`, which must outlive it. NULL on failure. */
gs_analysis *gs_analyse(const gs_graph *graph, gradsan_error *error);
void gs_analysis_free(gs_analysis *analysis);

/* Sets `pins[node]` for the values to round, so that both passes see the same numbers wherever
 * split rounding or a mismatched tie mask is possible. Returns their number. */
int32_t gs_plan_pins(const gs_analysis *analysis, bool *pins);

/* On entry `marks` holds the derived statistics that differ from the saved ones. On return it also
 * holds each value that such a statistic was derived from. */
void gs_trace_mismatches(const gs_analysis *analysis, bool *marks);

/* Sets `marks` for the derived statistics of `value`, and for the nodes on the way to them. */
void gs_find_statistics(const gs_analysis *analysis, int32_t value, bool *marks);

#endif
