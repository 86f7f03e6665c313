/* One rule for each mechanism: its pattern, and what to tell the user. */
#ifndef GS_GRAPH_RULES_H
#define GS_GRAPH_RULES_H

#include "graph/anchors.h"

/* Indices into GS_RULES. The Python package mirrors GS_SPLIT_ROUNDING. */
typedef enum gs_mechanism {
    GS_SPLIT_ROUNDING,
    GS_TIE_MASK,
    GS_REPEATED_RANDOM_DRAW,
    GS_MUTATED_RECOMPUTE,
    GS_BACKWARD_AUTOCAST,
    GS_LOW_PRECISION_SCATTER,
    GS_MECHANISM_COUNT
} gs_mechanism;

typedef struct gs_hazard {
    gs_mechanism mechanism;
    int32_t node;     /* whose line the user should look at */
    int32_t forward;  /* the other forward node involved, or GS_NONE */
    int32_t backward; /* the node at which the gradient goes wrong, or GS_NONE */
    bool notable;     /* whatever the tensors hold */
    bool exponential; /* an absolute error in `node` becomes a relative one */
    bool centred;     /* the statistic ignores a common offset, so `node` is free to drift */
} gs_hazard;

/* What the sweeps have found out about one node, for the rules to match on. */
typedef struct gs_flow {
    int32_t reduction;    /* a reduction that reads it on the way to a derived statistic */
    int32_t backward_use; /* the first backward-only arithmetic that it reaches */
    int32_t mutation;     /* the write over the input that it is, or is a view of */
    int32_t wide_product; /* by origin: the float32 forward product of that origin */
    bool feeds_statistic, feeds_tie_mask, exponential, centred, pinned;
    bool unstable; /* it, or a value fused into it, may skip a rounding */
} gs_flow;

typedef struct gs_analysis {
    const gs_graph *graph;
    gs_anchor *anchors;
    gs_flow *flows;
    gs_hazard *hazards;
    int32_t hazard_count;
} gs_analysis;

/* A mechanism. `match` fills in the hazard whose pattern ends at `node`, if there is one. */
typedef struct gs_rule {
    const char *name, *stage, *explanation;
    const char *node_role, *forward_role, *backward_role;
    bool (*match)(const gs_analysis *analysis, int32_t node, gs_hazard *hazard);
} gs_rule;

extern const gs_rule GS_RULES[GS_MECHANISM_COUNT];

#endif
