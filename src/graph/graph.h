/* The one graph type: a forward graph and its backward graph, joined.
 *
 * Nodes are numbered in the order they are added, and a node's inputs come before it. A node that
 * both passes compute is one node. Every analysis is a fixed number of sweeps over this order, so
 * it takes linear time and no stack. */
#ifndef GS_GRAPH_GRAPH_H
#define GS_GRAPH_GRAPH_H

#include "graph/node.h"

typedef struct gs_site {
    const char *file, *source, *module;
    int32_t line;
} gs_site;

typedef struct gs_graph {
    gs_node *nodes;
    int32_t *inputs;
    gs_site *sites;
    int32_t node_count, input_count, site_count;
    size_t node_capacity, input_capacity, site_capacity;
    struct gs_string_block *strings;
} gs_graph;

gs_graph *gs_graph_new(void);
void gs_graph_free(gs_graph *graph);

/* Both copy their strings and return the new index, or GS_NONE on failure. A node whose inputs,
 * site or dtype do not exist is refused, so every graph is valid. `first_input` and `kind` are
 * filled in. */
int32_t gs_graph_add_site(gs_graph *graph, const gs_site *site, gradsan_error *error);
int32_t gs_graph_add(gs_graph *graph, const gs_node *node, const int32_t *inputs,
                     gradsan_error *error);

void gs_graph_set_flags(gs_graph *graph, int32_t node, uint32_t flags);

/* The narrowest floating dtype in the graph; float64 if there is none. */
gradsan_dtype gs_graph_precision(const gs_graph *graph);

static inline const int32_t *gs_inputs(const gs_graph *graph, const gs_node *node) {
    return graph->inputs + node->first_input;
}

/* The node's first input, or GS_NONE. */
static inline int32_t gs_operand(const gs_graph *graph, const gs_node *node) {
    return node->input_count ? graph->inputs[node->first_input] : GS_NONE;
}

/* A low-precision value that a fused consumer may see before it is rounded. */
bool gs_node_may_skip_rounding(const gs_graph *graph, const gs_node *node);

#endif
