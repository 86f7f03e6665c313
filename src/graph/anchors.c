#include "graph/anchors.h"

#include <stdlib.h>

/* What the sweeps know about a node. */
typedef struct facts {
    int64_t widest;          /* elements of the largest value that it is derived from */
    bool used_in[2];         /* arithmetic reads it in the forward [0] or backward [1] pass */
    bool available;          /* the backward pass has it, or fusible operations lead to it */
    bool from_low_precision; /* along that derivation */
    bool reduced;
} facts;

static void find_uses(const gs_graph *graph, facts *known) {
    static const uint32_t PASSES[2] = {GS_IN_FORWARD, GS_IN_BACKWARD};
    for (int32_t i = graph->node_count - 1; i >= 0; i--) {
        const gs_node *node = &graph->nodes[i];
        for (int pass = 0; pass < 2; pass++) {
            bool reads = gs_is_arithmetic(node->kind) ||
                         (gs_is_transparent(node->kind) && known[i].used_in[pass]);
            if (!reads || !(node->flags & PASSES[pass])) {
                continue;
            }
            for (int32_t k = 0; k < node->input_count; k++) {
                known[gs_inputs(graph, node)[k]].used_in[pass] = true;
            }
        }
    }
}

/* A low-precision value that the backward pass only feeds to matrix products is no source: it never
 * meets the statistic, so the two need not agree. */
static void find_sources(const gs_graph *graph, facts *known, gs_anchor *anchors) {
    for (int32_t i = graph->node_count - 1; i >= 0; i--) {
        const gs_node *node = &graph->nodes[i];
        bool low = gs_node_is_low_precision(node);
        if (node->flags & GS_SAVED) {
            anchors[i].roles |= GS_ROLE_ANCHOR;
            known[i].available |= !low || known[i].used_in[1];
        }
        int32_t base = gs_operand(graph, node);
        if (low && known[i].available && node->kind == GS_KIND_RESHAPE && base != GS_NONE) {
            known[base].available = true;
            if (!(graph->nodes[base].flags & GS_SAVED)) {
                anchors[base].roles |= GS_ROLE_RECOVERED;
                anchors[base].recovered_from = i;
            }
        }
    }
}

static void find_extremum(const gs_graph *graph, int32_t index, gs_anchor *anchors) {
    const gs_node *node = &graph->nodes[index];
    if (node->kind == GS_KIND_EXTREMUM && gs_node_is_floating(node)) {
        anchors[index].extremum = index;
        return;
    }
    bool passes_on = gs_is_transparent(node->kind) && gs_node_is_floating(node);
    if (!passes_on && (node->kind != GS_KIND_EQUALITY || node->input_count != 2)) {
        return;
    }
    for (int32_t k = 0; k < node->input_count; k++) {
        const gs_anchor *input = &anchors[gs_inputs(graph, node)[k]];
        if (input->extremum != GS_NONE && !(input->roles & GS_ROLE_TIE_MASK)) {
            anchors[index].extremum = input->extremum;
            anchors[index].roles |= passes_on ? 0 : GS_ROLE_TIE_MASK;
        }
    }
}

static void find_unfilled(const gs_graph *graph, int32_t index, gs_anchor *anchors) {
    const gs_node *node = &graph->nodes[index];
    int32_t base = gs_operand(graph, node);
    if (gs_node_allocates(node) ||
        (base != GS_NONE && (anchors[base].roles & GS_ROLE_UNFILLED) && gs_node_fills_part(node))) {
        anchors[index].roles |= GS_ROLE_UNFILLED;
    }
}

static void derive(const gs_graph *graph, int32_t index, facts *known, gs_anchor *anchors) {
    const gs_node *node = &graph->nodes[index];
    bool low = gs_node_is_low_precision(node);
    facts own = known[index];
    own.widest = node->elements;
    own.from_low_precision = low;
    own.available |= node->kind == GS_KIND_SYMBOL;
    known[index] = own;

    facts derivation = own;
    derivation.available = gs_is_fusible(node->kind) && (node->flags & GS_IN_FORWARD) &&
                           !(anchors[index].roles & GS_ROLE_RECOVERED);
    derivation.reduced = gs_is_reduction(node->kind);
    for (int32_t k = 0; k < node->input_count; k++) {
        int32_t from = gs_inputs(graph, node)[k];
        const facts *input = &known[from];
        derivation.available &= input->available && anchors[from].recovered_from != index;
        derivation.from_low_precision |= input->from_low_precision;
        derivation.reduced |= input->reduced;
        derivation.widest = input->widest > derivation.widest ? input->widest : derivation.widest;
    }
    if (!derivation.available) {
        return;
    }
    if (node->flags & GS_SAVED) {
        /* An extremum is derived in any dtype: a tie mask needs it to equal an element exactly. */
        bool statistic =
            derivation.reduced && node->elements < derivation.widest && gs_node_is_floating(node);
        bool at_risk =
            anchors[index].extremum != GS_NONE || (!low && derivation.from_low_precision);
        if (!statistic || !at_risk) {
            return;
        }
        anchors[index].roles ^= GS_ROLE_ANCHOR | GS_ROLE_DERIVED;
    }
    known[index] = derivation;
}

static void find_unrounded_reads(const gs_graph *graph, const facts *known, gs_anchor *anchors) {
    for (int32_t i = 0; i < graph->node_count; i++) {
        const gs_node *node = &graph->nodes[i];
        int32_t base = gs_operand(graph, node);
        bool inherited = gs_is_transparent(node->kind) && gs_node_is_low_precision(node) &&
                         base != GS_NONE && (anchors[base].roles & GS_ROLE_READ_UNROUNDED);
        if (known[i].used_in[0] && (inherited || gs_node_may_skip_rounding(graph, node))) {
            anchors[i].roles |= GS_ROLE_READ_UNROUNDED;
        }
    }
}

static void find_floor(const gs_graph *graph, gs_anchor *anchors) {
    for (int32_t i = 0; i < graph->node_count; i++) {
        const gs_node *node = &graph->nodes[i];
        if (!(node->flags & GS_IN_BACKWARD) || node->kind == GS_KIND_INPUT) {
            continue;
        }
        bool noisy = !(node->flags & GS_IN_FORWARD) || !gs_is_fusible(node->kind);
        for (int32_t k = 0; k < node->input_count; k++) {
            noisy |= (anchors[gs_inputs(graph, node)[k]].roles & GS_ROLE_IN_FLOOR) != 0;
        }
        anchors[i].roles |= noisy ? GS_ROLE_IN_FLOOR : 0;
    }
}

bool gs_choose_anchors(const gs_graph *graph, gs_anchor *anchors, gradsan_error *error) {
    facts *known = calloc((size_t)graph->node_count + 1, sizeof *known);
    if (!known) {
        return gs_no_memory(error);
    }
    for (int32_t i = 0; i < graph->node_count; i++) {
        anchors[i] = (gs_anchor){.recovered_from = GS_NONE, .extremum = GS_NONE};
        find_extremum(graph, i, anchors);
        find_unfilled(graph, i, anchors);
    }
    find_uses(graph, known);
    find_sources(graph, known, anchors);
    for (int32_t i = 0; i < graph->node_count; i++) {
        derive(graph, i, known, anchors);
    }
    find_unrounded_reads(graph, known, anchors);
    find_floor(graph, anchors);
    free(known);
    return true;
}
