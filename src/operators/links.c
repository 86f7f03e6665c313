#include "operators/links.h"

#include <stdlib.h>

typedef struct node {
    size_t first_edge; /* from 1, or 0 for none */
    size_t waiting;    /* for so many gradients */
} node;

static bool is_worse(const gs_link *a, const gs_link *b) {
    return a->status != b->status ? a->status > b->status : a->error > b->error;
}

/* Returns how many nodes it has reached. `next_edge` chains the edges that leave one node. */
static size_t spread(gs_link *links, node *nodes, size_t count, const int32_t *edges,
                     const size_t *next_edge, size_t *ready) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        if (!nodes[i].waiting) {
            ready[found++] = i;
        }
    }
    for (size_t turn = 0; turn < found; turn++) {
        size_t from = ready[turn];
        for (size_t edge = nodes[from].first_edge; edge; edge = next_edge[edge - 1]) {
            size_t to = (size_t)edges[2 * edge - 1];
            if (is_worse(&links[from], &links[to])) {
                links[to] = links[from];
            }
            if (--nodes[to].waiting == 0) {
                ready[found++] = to;
            }
        }
    }
    return found;
}

bool gs_links_spread(gs_link *links, size_t count, const int32_t *edges, size_t edge_count,
                     gradsan_error *error) {
    for (size_t i = 0; i < 2 * edge_count; i++) {
        if (edges[i] < 0 || (size_t)edges[i] >= count) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT, "an edge leads to no node of the pass");
        }
    }
    node *nodes = calloc(count + 1, sizeof *nodes);
    size_t *next_edge = calloc(edge_count + 1, sizeof *next_edge);
    size_t *ready = calloc(count + 1, sizeof *ready);
    bool is_done = false;
    if (nodes && next_edge && ready) {
        for (size_t i = 0; i < edge_count; i++) {
            next_edge[i] = nodes[edges[2 * i]].first_edge;
            nodes[edges[2 * i]].first_edge = i + 1;
            nodes[edges[2 * i + 1]].waiting++;
        }
        is_done = spread(links, nodes, count, edges, next_edge, ready) == count ||
                  gs_fail(error, GRADSAN_BAD_ARGUMENT, "the nodes of the pass form a cycle");
    } else {
        gs_no_memory(error);
    }
    free(nodes);
    free(next_edge);
    free(ready);
    return is_done;
}
