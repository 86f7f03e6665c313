/* The sweeps that the hazard rules match on. */
#include "graph/hazards.h"

#include <stdlib.h>
#include <string.h>

/* The backward replay computes this node from its inputs. */
static bool is_computed(const gs_analysis *analysis, int32_t index) {
    const gs_node *node = &analysis->graph->nodes[index];
    bool taken = analysis->anchors[index].roles & (GS_ROLE_ANCHOR | GS_ROLE_RECOVERED);
    return gs_is_fusible(node->kind) && !taken;
}

/* A value flows into this node unrounded, if Inductor fuses the two. */
static bool passes_values_on(const gs_analysis *analysis, int32_t index) {
    gs_kind kind = analysis->graph->nodes[index].kind;
    return is_computed(analysis, index) || kind == GS_KIND_RESHAPE || kind == GS_KIND_VIEW;
}

static void sweep_forwards(gs_analysis *analysis) {
    const gs_graph *graph = analysis->graph;
    gs_flow *flows = analysis->flows;
    for (int32_t i = 0; i < graph->node_count; i++) {
        const gs_node *node = &graph->nodes[i];
        int32_t operand = gs_operand(graph, node);
        if (node->kind == GS_KIND_MUTATION && operand != GS_NONE && (node->flags & GS_IN_FORWARD)) {
            flows[operand].mutation = i;
        }
        if (node->kind == GS_KIND_PIN && operand != GS_NONE) {
            flows[operand].pinned = true;
        }
        if (node->kind == GS_KIND_PRODUCT && (node->flags & GS_IN_FORWARD) &&
            node->dtype == GRADSAN_FLOAT32 && node->origin >= 0 &&
            node->origin < graph->node_count) {
            flows[node->origin].wide_product = i;
        }
    }
    for (int32_t i = 0; i < graph->node_count; i++) {
        const gs_node *node = &graph->nodes[i];
        int32_t operand = gs_operand(graph, node);
        bool aliases = node->kind == GS_KIND_RESHAPE || node->kind == GS_KIND_VIEW;
        if (aliases && operand != GS_NONE && (node->flags & GS_IN_BACKWARD)) {
            flows[i].mutation = flows[operand].mutation;
        }
        flows[i].unstable = gs_node_may_skip_rounding(graph, node);
        if (gs_is_fusible(node->kind) && node->kind != GS_KIND_PIN) {
            for (int32_t k = 0; k < node->input_count; k++) {
                flows[i].unstable |= flows[gs_inputs(graph, node)[k]].unstable;
            }
        }
    }
}

static bool centres(const gs_node *node) {
    return strcmp(node->op, "aten.sub") == 0 || strstr(node->op, ".var") ||
           strstr(node->op, ".std");
}

static void tell_input(const gs_analysis *analysis, int32_t user, gs_flow *input) {
    const gs_node *node = &analysis->graph->nodes[user];
    const gs_flow *flow = &analysis->flows[user];
    if (node->flags & GS_IN_BACKWARD) {
        bool combines = !(node->flags & GS_IN_FORWARD) && !gs_is_transparent(node->kind);
        int32_t use = combines ? user : flow->backward_use;
        input->backward_use = use != GS_NONE ? use : input->backward_use;
    } else if (node->kind == GS_KIND_RESHAPE && input->backward_use == GS_NONE) {
        input->backward_use = flow->backward_use;
    }
    if (flow->feeds_statistic && passes_values_on(analysis, user)) {
        int32_t reduction = gs_is_reduction(node->kind) ? user : flow->reduction;
        input->feeds_statistic = true;
        input->reduction = reduction != GS_NONE ? reduction : input->reduction;
        input->exponential |= flow->exponential || node->kind == GS_KIND_EXP;
        input->centred |= flow->centred || input->exponential || centres(node);
    }
    /* Beyond one low-precision value, only recomputed ones can differ between the mask's sides. */
    bool recomputed = (node->flags & GS_IN_BACKWARD) && gs_is_fusible(node->kind);
    bool through = recomputed || node->kind == GS_KIND_RESHAPE || node->kind == GS_KIND_VIEW ||
                   (gs_is_fusible(node->kind) && !gs_node_is_low_precision(node));
    input->feeds_tie_mask |= flow->feeds_tie_mask && through;
}

static void sweep_backwards(gs_analysis *analysis) {
    const gs_graph *graph = analysis->graph;
    gs_flow *flows = analysis->flows;
    for (int32_t i = graph->node_count - 1; i >= 0; i--) {
        const gs_node *node = &graph->nodes[i];
        const gs_anchor *anchor = &analysis->anchors[i];
        if ((anchor->roles & GS_ROLE_DERIVED) && !gs_node_is_low_precision(node)) {
            flows[i].feeds_statistic = true;
        }
        if (anchor->roles & GS_ROLE_TIE_MASK) {
            int32_t candidates = gs_operand(graph, &graph->nodes[anchor->extremum]);
            if (candidates != GS_NONE) {
                flows[candidates].feeds_tie_mask = true;
            }
        }
        for (int32_t k = 0; k < node->input_count; k++) {
            tell_input(analysis, i, &flows[gs_inputs(graph, node)[k]]);
        }
    }
}

static bool match_rules(gs_analysis *analysis) {
    size_t capacity = 0;
    for (int32_t i = 0; i < analysis->graph->node_count; i++) {
        for (int mechanism = 0; mechanism < GS_MECHANISM_COUNT; mechanism++) {
            gs_hazard hazard = {(gs_mechanism)mechanism, i, GS_NONE, GS_NONE, false, false, false};
            if (!GS_RULES[mechanism].match(analysis, i, &hazard)) {
                continue;
            }
            if ((size_t)analysis->hazard_count == capacity) {
                capacity = 2 * capacity + 16;
                gs_hazard *grown = realloc(analysis->hazards, capacity * sizeof *grown);
                if (!grown) {
                    return false;
                }
                analysis->hazards = grown;
            }
            analysis->hazards[analysis->hazard_count++] = hazard;
        }
    }
    return true;
}

gs_analysis *gs_analyse(const gs_graph *graph, gradsan_error *error) {
    size_t count = (size_t)graph->node_count + 1;
    gs_analysis *analysis = calloc(1, sizeof *analysis);
    if (analysis) {
        analysis->graph = graph;
        analysis->anchors = calloc(count, sizeof(gs_anchor));
        analysis->flows = calloc(count, sizeof(gs_flow));
    }
    if (analysis && analysis->anchors && analysis->flows &&
        gs_choose_anchors(graph, analysis->anchors, error)) {
        for (int32_t i = 0; i < graph->node_count; i++) {
            analysis->flows[i] = (gs_flow){.reduction = GS_NONE,
                                           .backward_use = GS_NONE,
                                           .mutation = GS_NONE,
                                           .wide_product = GS_NONE};
        }
        sweep_forwards(analysis);
        sweep_backwards(analysis);
        if (match_rules(analysis)) {
            return analysis;
        }
    }
    gs_analysis_free(analysis);
    gs_no_memory(error);
    return NULL;
}

void gs_analysis_free(gs_analysis *analysis) {
    if (analysis) {
        free(analysis->anchors);
        free(analysis->flows);
        free(analysis->hazards);
        free(analysis);
    }
}

int32_t gs_plan_pins(const gs_analysis *analysis, bool *pins) {
    const gs_graph *graph = analysis->graph;
    int32_t count = 0;
    for (int32_t i = 0; i < graph->node_count; i++) {
        const gs_flow *flow = &analysis->flows[i];
        bool splits = flow->reduction != GS_NONE && flow->backward_use != GS_NONE;
        pins[i] = (splits || flow->feeds_tie_mask) && !flow->pinned &&
                  gs_node_may_skip_rounding(graph, &graph->nodes[i]);
        count += pins[i];
    }
    return count;
}

void gs_trace_mismatches(const gs_analysis *analysis, bool *marks) {
    const gs_graph *graph = analysis->graph;
    for (int32_t i = graph->node_count - 1; i >= 0; i--) {
        const gs_node *node = &graph->nodes[i];
        if (marks[i] && passes_values_on(analysis, i)) {
            for (int32_t k = 0; k < node->input_count; k++) {
                marks[gs_inputs(graph, node)[k]] = true;
            }
        }
    }
}

void gs_find_statistics(const gs_analysis *analysis, int32_t value, bool *marks) {
    const gs_graph *graph = analysis->graph;
    for (int32_t i = 0; i < graph->node_count; i++) {
        const gs_node *node = &graph->nodes[i];
        marks[i] = i == value;
        if (analysis->flows[i].feeds_statistic && passes_values_on(analysis, i)) {
            for (int32_t k = 0; k < node->input_count; k++) {
                marks[i] |= marks[gs_inputs(graph, node)[k]];
            }
        }
    }
}
