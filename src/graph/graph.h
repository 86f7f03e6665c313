/* The one graph type: a forward graph and its backward graph, joined.
 *
 * Nodes are numbered in the order they are added, and a node's inputs come before it. A node that
 * both passes compute is one node. Every analysis is a fixed number of sweeps over this order, so
 * it takes linear time and no stack. */
#ifndef GS_GRAPH_GRAPH_H
#define GS_GRAPH_GRAPH_H

#include "base/error.h"

#define GS_NONE (-1)

/* What an operator is, as far as the analyses care. The Python package mirrors these numbers. */
typedef enum gs_kind {
    GS_KIND_INPUT,
    GS_KIND_CONSTANT,  /* made from scalars alone */
    GS_KIND_SYMBOL,    /* a size, or arithmetic on sizes */
    GS_KIND_RESHAPE,   /* the same elements, rearranged in a way that can be undone */
    GS_KIND_VIEW,      /* some of the same elements, or a copy */
    GS_KIND_ITEM,      /* one result of an operator that has several */
    GS_KIND_CAST,      /* a conversion, which a compiler may skip */
    GS_KIND_PIN,       /* a rounding that always happens */
    GS_KIND_POINTWISE, /* with gathers and concatenations: whatever fuses like them */
    GS_KIND_EXP,
    GS_KIND_EQUALITY,
    GS_KIND_REDUCTION,
    GS_KIND_EXTREMUM,    /* a reduction that returns one of its elements */
    GS_KIND_SCATTER_ADD, /* accumulates in its own dtype */
    GS_KIND_PRODUCT,     /* a matrix product or convolution */
    GS_KIND_RANKING,     /* sorts or pools, and returns indices */
    GS_KIND_OPAQUE,      /* any other kernel that can run in a wider dtype */
    GS_KIND_ATTENTION,
    GS_KIND_NATIVE,   /* must run in its own dtype: bit tricks, users' kernels */
    GS_KIND_SUBGRAPH, /* a higher-order operator */
    GS_KIND_RANDOM,   /* draws from the global generator */
    GS_KIND_SEEDED,   /* draws from a seed that is a value of the graph */
    GS_KIND_MUTATION, /* writes its second input over its first */
    GS_KIND_EFFECT,   /* talks to the world: never run twice */
} gs_kind;

/* Facts that PyTorch supplies. The Python package mirrors these bits. */
enum {
    GS_IN_FORWARD = 1 << 0,  /* computed by, or an input of, the forward graph */
    GS_IN_BACKWARD = 1 << 1, /* computed by the backward graph, or a tangent */
    GS_SAVED = 1 << 2,       /* handed from the forward graph to the backward graph */
    GS_TAG_INPUT = 1 << 3,
    GS_TAG_SYMBOL = 1 << 4,
    GS_TAG_POINTWISE = 1 << 5,
    GS_TAG_VIEW = 1 << 6,
    GS_TAG_RANDOM = 1 << 7,
    GS_TAG_SUBGRAPH = 1 << 8,
    GS_TAG_ACCUMULATES = 1 << 9, /* its arguments make it add into its target */
    GS_STORED_FORWARD = 1 << 10, /* Inductor wrote it to a buffer in that pass */
    GS_STORED_BACKWARD = 1 << 11,
};

typedef struct gs_node {
    const char *name, *op; /* `op` is like "aten.amax", without the overload */
    int64_t elements;
    int32_t first_input, input_count;
    int32_t dtype;  /* a gradsan_dtype, or GS_NONE */
    int32_t site;   /* the user's line, or GS_NONE */
    int32_t origin; /* shared by a forward operator and its derivative; below the node count */
    uint32_t flags;
    gs_kind kind;
} gs_node;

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
int gs_graph_kind(const gs_graph *graph, int32_t node);

/* The narrowest floating dtype in the graph; float64 if there is none. */
gradsan_dtype gs_graph_precision(const gs_graph *graph);

gs_kind gs_classify(const gs_node *node);

static inline const int32_t *gs_inputs(const gs_graph *graph, const gs_node *node) {
    return graph->inputs + node->first_input;
}

/* The node's first input, or GS_NONE. */
static inline int32_t gs_operand(const gs_graph *graph, const gs_node *node) {
    return node->input_count ? graph->inputs[node->first_input] : GS_NONE;
}

/* Passes values on with no arithmetic. */
static inline bool gs_is_transparent(gs_kind kind) {
    return kind >= GS_KIND_RESHAPE && kind <= GS_KIND_CAST;
}

static inline bool gs_is_arithmetic(gs_kind kind) {
    return kind >= GS_KIND_PIN && kind <= GS_KIND_EXTREMUM;
}

static inline bool gs_is_reduction(gs_kind kind) {
    return kind == GS_KIND_REDUCTION || kind == GS_KIND_EXTREMUM;
}

/* Inductor may compute it in registers, inside its consumer's kernel. */
static inline bool gs_is_fusible(gs_kind kind) {
    return kind >= GS_KIND_CONSTANT && kind <= GS_KIND_EXTREMUM;
}

bool gs_node_is_floating(const gs_node *node);
bool gs_node_is_low_precision(const gs_node *node);

/* A low-precision value that a fused consumer may see before it is rounded. */
bool gs_node_may_skip_rounding(const gs_graph *graph, const gs_node *node);

#endif
