#include "graph/schedule.h"

#include <stdlib.h>

typedef struct frame {
    int32_t node, next_input;
} frame;

int32_t gs_schedule(const gs_graph *graph, const bool *given, const int32_t *roots,
                    int32_t root_count, int32_t *order, int32_t *last_use, gradsan_error *error) {
    for (int32_t r = 0; r < root_count; r++) {
        if (roots[r] < 0 || roots[r] >= graph->node_count) {
            gs_fail(error, GRADSAN_BAD_ARGUMENT, "root %d is not a node", roots[r]);
            return GS_NONE;
        }
    }
    frame *stack = malloc(((size_t)graph->node_count + 1) * sizeof *stack);
    if (!stack) {
        gs_no_memory(error);
        return GS_NONE;
    }
    for (int32_t i = 0; i < graph->node_count; i++) {
        last_use[i] = GS_NONE;
    }
    int32_t length = 0;
    for (int32_t r = 0; r < root_count; r++) {
        int32_t depth = 0;
        if (last_use[roots[r]] == GS_NONE) {
            stack[depth++] = (frame){roots[r], 0};
        }
        while (depth) {
            frame *top = &stack[depth - 1];
            const gs_node *node = &graph->nodes[top->node];
            int32_t needs = given[top->node] ? 0 : node->input_count;
            if (top->next_input < needs) {
                int32_t input = gs_inputs(graph, node)[top->next_input++];
                if (last_use[input] == GS_NONE) {
                    stack[depth++] = (frame){input, 0};
                }
                continue;
            }
            for (int32_t k = 0; k < needs; k++) {
                last_use[gs_inputs(graph, node)[k]] = length;
            }
            last_use[top->node] = length;
            order[length++] = top->node;
            depth--;
        }
    }
    free(stack);
    return length;
}
