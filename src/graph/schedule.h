/* The order in which a replay computes values, and when it may free them. */
#ifndef GS_GRAPH_SCHEDULE_H
#define GS_GRAPH_SCHEDULE_H

#include "graph/graph.h"

/* Lists `roots` in their order, each after whatever it needs that is not yet listed, so that a
 * value is made as late as possible. A node that is `given` needs nothing. `order` receives the
 * nodes and `last_use[node]` the position in `order` after which the node is dead; both hold a
 * graph's worth. Returns the length of `order`, or GS_NONE on failure. */
int32_t gs_schedule(const gs_graph *graph, const bool *given, const int32_t *roots,
                    int32_t root_count, int32_t *order, int32_t *last_use, gradsan_error *error);

#endif
