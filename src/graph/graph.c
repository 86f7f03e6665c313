#include "graph/graph.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "tensor/dtype.h"

#define STRING_BLOCK_SIZE ((size_t)1 << 16)

struct gs_string_block {
    struct gs_string_block *previous;
    size_t used, size;
    char bytes[];
};

gs_graph *gs_graph_new(void) {
    return calloc(1, sizeof(gs_graph));
}

void gs_graph_free(gs_graph *graph) {
    if (!graph) {
        return;
    }
    while (graph->strings) {
        struct gs_string_block *previous = graph->strings->previous;
        free(graph->strings);
        graph->strings = previous;
    }
    free(graph->nodes);
    free(graph->inputs);
    free(graph->sites);
    free(graph);
}

/* Replaces a string, which may be NULL, by a copy that the graph owns. */
static bool own(gs_graph *graph, const char **string) {
    if (!*string) {
        return true;
    }
    size_t size = strlen(*string) + 1;
    struct gs_string_block *block = graph->strings;
    if (!block || block->size - block->used < size) {
        size_t room = size > STRING_BLOCK_SIZE ? size : STRING_BLOCK_SIZE;
        block = malloc(sizeof *block + room);
        if (!block) {
            return false;
        }
        *block = (struct gs_string_block){.previous = graph->strings, .size = room};
        graph->strings = block;
    }
    *string = memcpy(block->bytes + block->used, *string, size);
    block->used += size;
    return true;
}

int32_t gs_graph_add_site(gs_graph *graph, const gs_site *site, gradsan_error *error) {
    gs_site copy = *site;
    gs_site *sites =
        gs_reserve(graph->sites, &graph->site_capacity, (size_t)graph->site_count + 1, sizeof copy);
    graph->sites = sites ? sites : graph->sites;
    if (!sites || !own(graph, &copy.file) || !own(graph, &copy.source) ||
        !own(graph, &copy.module)) {
        gs_no_memory(error);
        return GS_NONE;
    }
    sites[graph->site_count] = copy;
    return graph->site_count++;
}

static bool validate(const gs_graph *graph, const gs_node *node, const int32_t *inputs,
                     gradsan_error *error) {
    if (!node->name || !node->op || node->input_count < 0) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "a node needs a name and an operator");
    }
    if (node->dtype != GS_NONE && !gs_dtype((gradsan_dtype)node->dtype)) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "node %s has an unknown dtype", node->name);
    }
    if (node->site < GS_NONE || node->site >= graph->site_count) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "node %s has an unknown site", node->name);
    }
    for (int32_t i = 0; i < node->input_count; i++) {
        if (inputs[i] < 0 || inputs[i] >= graph->node_count) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT, "an input of node %s does not precede it",
                           node->name);
        }
    }
    return true;
}

int32_t gs_graph_add(gs_graph *graph, const gs_node *node, const int32_t *inputs,
                     gradsan_error *error) {
    if (!validate(graph, node, inputs, error)) {
        return GS_NONE;
    }
    gs_node copy = *node;
    gs_node *nodes =
        gs_reserve(graph->nodes, &graph->node_capacity, (size_t)graph->node_count + 1, sizeof copy);
    graph->nodes = nodes ? nodes : graph->nodes;
    int32_t *edges =
        gs_reserve(graph->inputs, &graph->input_capacity,
                   (size_t)graph->input_count + (size_t)node->input_count, sizeof *edges);
    graph->inputs = edges ? edges : graph->inputs;
    if (!nodes || !edges || !own(graph, &copy.name) || !own(graph, &copy.op)) {
        gs_no_memory(error);
        return GS_NONE;
    }
    copy.first_input = graph->input_count;
    copy.kind = gs_classify(&copy);
    for (int32_t i = 0; i < node->input_count; i++) {
        edges[graph->input_count++] = inputs[i];
    }
    nodes[graph->node_count] = copy;
    return graph->node_count++;
}

void gs_graph_set_flags(gs_graph *graph, int32_t node, uint32_t flags) {
    if (node >= 0 && node < graph->node_count) {
        graph->nodes[node].flags |= flags;
    }
}

gradsan_dtype gs_graph_precision(const gs_graph *graph) {
    gradsan_dtype narrowest = GRADSAN_FLOAT64;
    for (int32_t i = 0; i < graph->node_count; i++) {
        const gs_node *node = &graph->nodes[i];
        if (gs_node_is_floating(node) &&
            gs_dtype((gradsan_dtype)node->dtype)->digits < gs_dtype(narrowest)->digits) {
            narrowest = (gradsan_dtype)node->dtype;
        }
    }
    return narrowest;
}

bool gs_node_may_skip_rounding(const gs_graph *graph, const gs_node *node) {
    if (!gs_node_is_low_precision(node)) {
        return false;
    }
    if (node->kind == GS_KIND_PRODUCT) {
        /* Inductor may split the bias off as an add of its own. */
        int32_t tensors = 0;
        for (int32_t i = 0; i < node->input_count; i++) {
            tensors += graph->nodes[gs_inputs(graph, node)[i]].kind != GS_KIND_SYMBOL;
        }
        return tensors > 2;
    }
    return node->kind == GS_KIND_CAST || node->kind == GS_KIND_POINTWISE ||
           node->kind == GS_KIND_EXP || node->kind == GS_KIND_REDUCTION;
}
