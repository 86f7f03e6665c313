#include "graph/suspects.h"

#include <stdlib.h>

#define RANKS 8

/* Lower is likelier. A node that also leads to a right result has an alibi, and compilers go wrong
 * on rare operators far more often than on arithmetic and matrix products. */
static int rank_of(const gs_node *node, uint8_t reaches) {
    int rarity = 0;
    if (gs_is_transparent(node->kind) || node->kind == GS_KIND_CONSTANT) {
        rarity = 3;
    } else if (node->kind == GS_KIND_PRODUCT) {
        rarity = 2;
    } else if (gs_is_arithmetic(node->kind)) {
        rarity = 1;
    }
    return rarity + (reaches & GS_RIGHT ? RANKS / 2 : 0);
}

int32_t gs_rank_suspects(const gs_analysis *analysis, const uint8_t *outcomes, int32_t *suspects,
                         bool *implicated, gradsan_error *error) {
    const gs_graph *graph = analysis->graph;
    uint8_t *reaches = calloc((size_t)graph->node_count + 1, 1);
    if (!reaches) {
        gs_no_memory(error);
        return GS_NONE;
    }
    for (int32_t i = graph->node_count - 1; i >= 0; i--) {
        const gs_node *node = &graph->nodes[i];
        /* Blame stops at a value that was seen to be right. */
        reaches[i] = outcomes[i] == GS_RIGHT ? (uint8_t)GS_RIGHT : reaches[i] | outcomes[i];
        for (int32_t k = 0; k < node->input_count; k++) {
            reaches[gs_inputs(graph, node)[k]] |= reaches[i];
        }
    }
    int32_t count = 0;
    for (int rank = 0; rank < RANKS; rank++) {
        for (int32_t i = 0; i < graph->node_count; i++) {
            const gs_node *node = &graph->nodes[i];
            bool computes = node->kind != GS_KIND_INPUT && node->kind != GS_KIND_SYMBOL;
            if ((reaches[i] & GS_WRONG) && computes && node->site != GS_NONE &&
                rank_of(node, reaches[i]) == rank) {
                suspects[count++] = i;
            }
        }
    }
    for (int32_t h = 0; h < analysis->hazard_count; h++) {
        const gs_hazard *hazard = &analysis->hazards[h];
        implicated[h] =
            reaches[hazard->backward != GS_NONE ? hazard->backward : hazard->node] & GS_WRONG;
    }
    free(reaches);
    return count;
}
