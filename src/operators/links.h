/* The links from a loss to its parameters: the nodes of a backward pass, each with what a check has
 * made of it. A gradient is as good as the worst link on any way to it. */
#ifndef GS_OPERATORS_LINKS_H
#define GS_OPERATORS_LINKS_H

#include "base/error.h"

/* Of two links, the one with the later gs_coverage_status is worse, or else the one with the larger
 * error. The Python package mirrors this. */
typedef struct gs_link {
    int32_t status;
    double error, floor; /* relative; the error is negative if nothing was measured */
} gs_link;

/* Replaces each link by the worst of those on the ways to it, itself included. `edges` holds
 * `edge_count` pairs of places, each from a node to one that it gives a gradient. False if an edge
 * leaves the list, the edges form a cycle, or memory ran out. */
bool gs_links_spread(gs_link *links, size_t count, const int32_t *edges, size_t edge_count,
                     gradsan_error *error);

#endif
