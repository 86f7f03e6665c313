/* One operator of a graph, and what kind it is. */
#ifndef GS_GRAPH_NODE_H
#define GS_GRAPH_NODE_H

#include "base/error.h"

#define GS_NONE (-1)

/* What an operator is, as far as the analyses care. The Python package mirrors these numbers. */
typedef enum gs_kind {
    GS_KIND_INPUT,
    GS_KIND_CONSTANT,  /* made from scalars and shapes alone */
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

/* From the node's name, tags and dtype. */
gs_kind gs_classify(const gs_node *node);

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

/* Whether it makes memory that nothing has filled; and whether it keeps some of its first input. */
bool gs_node_allocates(const gs_node *node);
bool gs_node_fills_part(const gs_node *node);

bool gs_node_is_floating(const gs_node *node);
bool gs_node_is_low_precision(const gs_node *node);

#endif
