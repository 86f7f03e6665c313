#include "graph/rules.h"

/* A bfloat16 sum stops growing after about 256 equal terms, and loses percents well before. */
#define CROWDED_SCATTER 32

static bool is_backward_only(const gs_node *node) {
    return (node->flags & (GS_IN_FORWARD | GS_IN_BACKWARD)) == GS_IN_BACKWARD;
}

static bool split_rounding(const gs_analysis *analysis, int32_t index, gs_hazard *hazard) {
    const gs_node *node = &analysis->graph->nodes[index];
    const gs_flow *flow = &analysis->flows[index];
    /* A value that stays in registers in both passes is unrounded in both. */
    bool rounded_somewhere =
        !(node->flags & GS_IN_BACKWARD) || (node->flags & (GS_STORED_FORWARD | GS_STORED_BACKWARD));
    hazard->forward = flow->reduction;
    hazard->backward = flow->backward_use;
    hazard->exponential = flow->exponential;
    hazard->centred = flow->centred;
    return flow->reduction != GS_NONE && flow->backward_use != GS_NONE && rounded_somewhere &&
           !flow->pinned && gs_node_may_skip_rounding(analysis->graph, node);
}

static bool tie_mask(const gs_analysis *analysis, int32_t index, gs_hazard *hazard) {
    const gs_anchor *anchor = &analysis->anchors[index];
    if (!(anchor->roles & GS_ROLE_TIE_MASK)) {
        return false;
    }
    hazard->node = anchor->extremum;
    hazard->forward = gs_operand(analysis->graph, &analysis->graph->nodes[anchor->extremum]);
    hazard->backward = index;
    return hazard->forward != GS_NONE && analysis->flows[hazard->forward].unstable;
}

static bool repeated_random_draw(const gs_analysis *analysis, int32_t index, gs_hazard *hazard) {
    const gs_node *node = &analysis->graph->nodes[index];
    hazard->backward = index;
    hazard->notable = true;
    return node->kind == GS_KIND_RANDOM && (node->flags & GS_IN_FORWARD) &&
           (node->flags & GS_IN_BACKWARD);
}

static bool mutated_recompute(const gs_analysis *analysis, int32_t index, gs_hazard *hazard) {
    const gs_graph *graph = analysis->graph;
    const gs_node *node = &graph->nodes[index];
    bool recomputed = (node->flags & GS_IN_FORWARD) && (node->flags & GS_IN_BACKWARD);
    if (!recomputed || node->kind == GS_KIND_RESHAPE || node->kind == GS_KIND_VIEW) {
        return false;
    }
    for (int32_t k = 0; k < node->input_count; k++) {
        int32_t mutation = analysis->flows[gs_inputs(graph, node)[k]].mutation;
        if (mutation != GS_NONE && graph->nodes[mutation].input_count > 1) {
            /* The write itself has no line, but the new value has. */
            hazard->forward = gs_inputs(graph, &graph->nodes[mutation])[1];
        }
    }
    hazard->backward = index;
    hazard->notable = true;
    return hazard->forward != GS_NONE;
}

static bool backward_autocast(const gs_analysis *analysis, int32_t index, gs_hazard *hazard) {
    const gs_node *node = &analysis->graph->nodes[index];
    if (node->kind != GS_KIND_PRODUCT || !is_backward_only(node) ||
        !gs_node_is_low_precision(node) || node->origin < 0 ||
        node->origin >= analysis->graph->node_count) {
        return false;
    }
    hazard->node = analysis->flows[node->origin].wide_product;
    hazard->backward = index;
    hazard->notable = node->dtype == GRADSAN_FLOAT16;
    return hazard->node != GS_NONE;
}

static bool low_precision_scatter(const gs_analysis *analysis, int32_t index, gs_hazard *hazard) {
    const gs_graph *graph = analysis->graph;
    const gs_node *node = &graph->nodes[index];
    if (node->kind != GS_KIND_SCATTER_ADD || !gs_node_is_low_precision(node) ||
        !node->input_count) {
        return false;
    }
    const gs_node *updates = &graph->nodes[gs_inputs(graph, node)[node->input_count - 1]];
    hazard->notable = node->elements > 0 && updates->elements / CROWDED_SCATTER >= node->elements;
    return true;
}

const gs_rule GS_RULES[GS_MECHANISM_COUNT] = {
    [GS_SPLIT_ROUNDING] =
        {.name = "split-rounding",
         .stage = "inductor-codegen",
         .explanation =
             "Forward takes a statistic of this value, such as a sum or a maximum. Backward "
             "combines the two, but only one of them has been through a rounding, so they no "
             "longer fit.",
         .node_role = "used both before and after it is rounded",
         .forward_role = "takes the statistic",
         .backward_role = "combines the two",
         .match = split_rounding},
    [GS_TIE_MASK] =
        {.name = "tie-mask",
         .stage = "inductor-codegen",
         .explanation =
             "The gradient finds the extremum by comparing it with each element. If only "
             "one side was rounded, nothing is equal, and the gradient is 0 / 0.",
         .node_role = "takes the extremum",
         .forward_role = "used both before and after it is rounded",
         .backward_role = "compares the two for equality",
         .match = tie_mask},
    [GS_REPEATED_RANDOM_DRAW] =
        {.name = "repeated-random-draw",
         .stage = "partitioner",
         .explanation =
             "Backward draws these random numbers again instead of reusing forward's, so "
             "it differentiates another function.",
         .node_role = "draws",
         .backward_role = "draws again",
         .match = repeated_random_draw},
    [GS_MUTATED_RECOMPUTE] =
        {.name = "mutated-recompute",
         .stage = "partitioner",
         .explanation = "Backward recomputes this value from a tensor that forward has overwritten "
                        "in the meantime.",
         .node_role = "reads the old contents",
         .forward_role = "overwrites them",
         .backward_role = "reads the new contents",
         .match = mutated_recompute},
    [GS_BACKWARD_AUTOCAST] =
        {.name = "backward-autocast",
         .stage = "aot-autograd",
         .explanation = "This runs in float32, but its derivative was traced under the caller's "
                        "autocast, so it runs in half precision and can overflow.",
         .node_role = "runs in float32",
         .backward_role = "runs in half precision",
         .match = backward_autocast},
    [GS_LOW_PRECISION_SCATTER] =
        {.name = "low-precision-scatter",
         .stage = "inductor-codegen",
         .explanation = "Many terms are added into one element in half precision. Each addition "
                        "rounds, so the sum can stop growing.",
         .node_role = "accumulates",
         .match = low_precision_scatter},
};
