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

/* What a process beside the job may take of the host: half of the memory that is available and of
 * the processors, shared among the ranks on this machine. There are `ranks` of those, unless a
 * launcher tells. The Python package mirrors this and the next two. */
typedef struct gs_share {
    int64_t bytes, threads;
} gs_share;

void gs_host_share(int64_t ranks, gs_share *share);

/* The elements of a graph's inputs, of what it saves and of its largest value; and those of the
 * scores of its attention, of which `largest_scores` are made at once and `dropped_scores` have
 * dropout. */
typedef struct gs_graph_size {
    int64_t inputs, saved, largest, scores, largest_scores, dropped_scores;
} gs_graph_size;

/* The `trace` check differentiates a graph eagerly in float64, which cannot be cut into pieces. */
typedef enum gs_trace_place {
    GS_TRACE_IN_PLACE,
    GS_TRACE_PARKED, /* in place, while saved values wait on the host */
    GS_TRACE_BESIDE, /* on the host, in a process of its own */
    GS_TRACE_NOWHERE
} gs_trace_place;

/* Where it runs, given the bytes that it may have: `here` on the graph's device,
 * for `parking`, and `beside` the job. `needed` gets what it takes there or, if it fits
 * nowhere, beside the job unless that is 0. */
gs_trace_place gs_place_trace(const gs_graph_size *size, int64_t here, int64_t parking,
                              int64_t beside, int64_t *needed);

#endif
