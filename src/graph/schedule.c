#include "graph/schedule.h"

#include <stdlib.h>

typedef struct entry {
    int32_t readers;         /* among the nodes that are needed. To be a root counts as one */
    int32_t statistic, next; /* the first of this value, and the next of the same value */
    int32_t next_input;
    bool is_reached;
} entry;

static bool is_unary(const gs_node *node) {
    return node->input_count == 1 && gs_is_fusible(node->kind);
}

static void count_readers(const gs_graph *graph, const bool *given, entry *entries) {
    for (int32_t i = graph->node_count - 1; i >= 0; i--) {
        const gs_node *node = &graph->nodes[i];
        for (int32_t k = 0; entries[i].readers && !given[i] && k < node->input_count; k++) {
            entries[gs_inputs(graph, node)[k]].readers++;
        }
    }
}

/* A statistic is a reduction of one value, by way of nodes that nothing else reads. */
static void find_statistics(const gs_graph *graph, const bool *given, entry *entries) {
    for (int32_t i = 0; i < graph->node_count; i++) {
        const gs_node *node = &graph->nodes[i];
        entries[i].statistic = GS_NONE;
        if (!entries[i].readers || given[i] || !is_unary(node) || !gs_is_reduction(node->kind)) {
            continue;
        }
        int32_t source = gs_operand(graph, node);
        while (entries[source].readers == 1 && !given[source] && is_unary(&graph->nodes[source]) &&
               !gs_is_reduction(graph->nodes[source].kind)) {
            source = gs_operand(graph, &graph->nodes[source]);
        }
        if (!given[source]) {
            entries[i].next = entries[source].statistic;
            entries[source].statistic = i;
        }
    }
}

static void reach(entry *entries, int32_t node, int32_t *stack, int32_t *depth) {
    if (!entries[node].is_reached) {
        entries[node].is_reached = true;
        stack[(*depth)++] = node;
    }
}

int32_t gs_schedule(const gs_graph *graph, const bool *given, const int32_t *roots,
                    int32_t root_count, int32_t *order, gradsan_error *error) {
    for (int32_t r = 0; r < root_count; r++) {
        if (roots[r] < 0 || roots[r] >= graph->node_count) {
            gs_fail(error, GRADSAN_BAD_ARGUMENT, "root %d is not a node", roots[r]);
            return GS_NONE;
        }
    }
    int32_t *stack = malloc(((size_t)graph->node_count + 1) * sizeof *stack);
    entry *entries = calloc((size_t)graph->node_count + 1, sizeof *entries);
    if (!stack || !entries) {
        free(stack);
        free(entries);
        gs_no_memory(error);
        return GS_NONE;
    }
    for (int32_t r = 0; r < root_count; r++) {
        entries[roots[r]].readers++;
    }
    count_readers(graph, given, entries);
    find_statistics(graph, given, entries);
    int32_t length = 0;
    for (int32_t r = 0; r < root_count; r++) {
        int32_t depth = 0;
        reach(entries, roots[r], stack, &depth);
        while (depth) {
            int32_t top = stack[depth - 1];
            const gs_node *node = &graph->nodes[top];
            if (!given[top] && entries[top].next_input < node->input_count) {
                reach(entries, gs_inputs(graph, node)[entries[top].next_input++], stack, &depth);
                continue;
            }
            order[length++] = top;
            depth--;
            for (int32_t one = entries[top].statistic; one != GS_NONE; one = entries[one].next) {
                reach(entries, one, stack, &depth);
            }
        }
    }
    free(stack);
    free(entries);
    return length;
}
