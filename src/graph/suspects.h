/* Where to look first, given which results are wrong and which are right. */
#ifndef GS_GRAPH_SUSPECTS_H
#define GS_GRAPH_SUSPECTS_H

#include "graph/hazards.h"

/* The Python package mirrors these numbers. */
typedef enum gs_outcome { GS_UNSEEN = 0, GS_RIGHT = 1, GS_WRONG = 2 } gs_outcome;

/* `outcomes` holds a gs_outcome for each node. Writes the nodes that have a line and lead to a
 * wrong result into `suspects`, likeliest first, and returns their number, or GS_NONE on failure.
 * Sets `implicated[h]` for each hazard that lies on the way to a wrong result. */
int32_t gs_rank_suspects(const gs_analysis *analysis, const uint8_t *outcomes, int32_t *suspects,
                         bool *implicated, gradsan_error *error);

#endif
