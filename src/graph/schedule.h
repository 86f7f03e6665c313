/* The order in which a replay computes values. */
#ifndef GS_GRAPH_SCHEDULE_H
#define GS_GRAPH_SCHEDULE_H

#include "graph/graph.h"

/* Lists `roots` in their order, each after whatever it needs that is not yet listed, so that a
 * value is made as late as possible. A statistic of a value is the exception, and follows it at
 * once: backward wants those of a residual stream in reverse, which would keep all of it alive.
 *
 * A node that is `given` needs nothing. `order` has room for the graph's nodes. Returns its length,
 * or GS_NONE on failure. */
int32_t gs_schedule(const gs_graph *graph, const bool *given, const int32_t *roots,
                    int32_t root_count, int32_t *order, gradsan_error *error);

#endif
