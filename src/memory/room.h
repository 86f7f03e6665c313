/* How much memory a check may take beside a job. Sizes are bytes. */
#ifndef GS_MEMORY_ROOM_H
#define GS_MEMORY_ROOM_H

#include "gradsan.h"

/* A GPU and its allocator at one moment. The Python package mirrors this and gs_room. */
typedef struct gs_usage {
    int64_t cap;          /* what the allocator may reserve */
    int64_t unreserved;   /* what the driver has left */
    int64_t reserved;     /* by the allocator, in segments */
    int64_t allocated;    /* to tensors */
    int64_t fragments;    /* free parts of segments that are in use */
    int64_t out_of_reach; /* free in private pools, such as those of CUDA graphs */
    int64_t peak;         /* the most that the job itself has had allocated */
} gs_usage;

typedef struct gs_room {
    int64_t budget; /* what a replay should stay within: about what the job's own peak leaves */
    int64_t limit;  /* what it can have */
} gs_room;

void gs_device_room(const gs_usage *usage, gs_room *room);

/* The same for a job whose tensors are in host memory. */
void gs_host_room(gs_room *room);

/* Whether the allocator should return its free segments, after checks have made it reserve `grown`
 * more. A tensor of the job's that settled in one of ours would tie up all of it. */
bool gs_should_release(const gs_usage *usage, int64_t grown);

/* Whether the `trace` check fits. It differentiates a graph eagerly in float64, which cannot be cut
 * into pieces. `inputs`, `saved` and `largest` count the elements of the graph's inputs, of what it
 * saves and of its largest value. Returns 0 if it fits `limit`, and says whether it `parks` saved
 * values in the `host`'s bytes for that. Otherwise returns the bytes that it would need. */
int64_t gs_place_trace(int64_t inputs, int64_t saved, int64_t largest, int64_t limit, int64_t host,
                       bool *parks);

#endif
