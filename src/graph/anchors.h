/* Which saved values a replay of the backward graph takes as they are, and which it recomputes.
 *
 * A saved value is an anchor unless it is a statistic of other saved values: a reduction that
 * fusible operations alone lead to. Such a statistic may have been taken from values that were not
 * yet rounded, so the replay derives it again from the values that the backward pass really has. */
#ifndef GS_GRAPH_ANCHORS_H
#define GS_GRAPH_ANCHORS_H

#include "graph/graph.h"

/* The Python package mirrors these bits. */
enum {
    GS_ROLE_ANCHOR = 1 << 0,
    GS_ROLE_DERIVED = 1 << 1,   /* saved, but recomputed */
    GS_ROLE_RECOVERED = 1 << 2, /* not saved, but an anchor is a reshape of it */
    /* A low-precision value that forward arithmetic may have read before it was rounded. */
    GS_ROLE_READ_UNROUNDED = 1 << 3,
    GS_ROLE_TIE_MASK = 1 << 4, /* compares values with their own maximum or minimum */
    /* Its rounding in the backward pass is legitimate noise, and belongs to the floor: it exists in
     * the backward graph alone, or follows a kernel that the backward graph runs again. */
    GS_ROLE_IN_FLOOR = 1 << 5,
    GS_ROLE_UNFILLED = 1 << 6, /* a `torch.empty`, of which any part or none has been filled */
};

typedef struct gs_anchor {
    uint32_t roles;
    int32_t recovered_from; /* the reshape to undo, or GS_NONE */
    int32_t extremum;       /* the maximum or minimum that this is, or is a tie mask of */
} gs_anchor;

/* Fills in one gs_anchor for each node. */
bool gs_choose_anchors(const gs_graph *graph, gs_anchor *anchors, gradsan_error *error);

#endif
