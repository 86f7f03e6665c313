/* Where each value of a replay lives, so that the replay fits into the memory that a job leaves.
 *
 * A plan is a list of steps that the caller carries out in order. If all fits, each node is run
 * whole and freed as it dies. Otherwise large values are never held: they are computed again, a
 * piece at a time, for the values that need them. Of those, as many as can be are made together,
 * from the same pieces. What still does not fit waits on the host, and an operator that cannot be
 * cut and does not fit runs there. The Python package mirrors all types of this header. */
#ifndef GS_MEMORY_PLAN_H
#define GS_MEMORY_PLAN_H

#include "graph/graph.h"

#define GS_BOX_RANK 8

/* A range on each axis. */
typedef struct gs_box {
    int64_t start[GS_BOX_RANK], stop[GS_BOX_RANK];
} gs_box;

enum {
    GS_VALUE_ON_DEVICE = 1 << 0, /* given, in memory that is not the replay's */
    GS_VALUE_ON_HOST = 1 << 1,   /* given, as a snapshot */
    GS_VALUE_JUDGED = 1 << 2,    /* a given root that is computed too. Its users read the given */
    GS_VALUE_PORTABLE = 1 << 3,  /* its operator runs on the host too */
    GS_VALUE_CUTTABLE = 1 << 4,  /* its operator can make a piece, as its readings say */
    GS_VALUE_RESHAPES = 1 << 5,  /* it has its first input's elements, in row-major order */
    GS_VALUE_SEVERAL = 1 << 6,   /* its operator has several results */
    GS_VALUE_WHOLE = 1 << 7,     /* it is made once, and a root is yielded in one piece */
    /* It is held in its own dtype. If it is computed, that takes no wide copy of anything. */
    GS_VALUE_NATIVE = 1 << 8,
};

/* One node's value in one call. `shape` has the value's `rank` axes, and then those that its
 * operator can sum over in parts: `axes` in all. Both are 0 if the shape is not known. */
typedef struct gs_value {
    int64_t elements;
    int64_t shape[GS_BOX_RANK];
    int32_t rank, axes;
    uint32_t uncut; /* a bit for each axis that a piece must span */
    uint32_t flags;
} gs_value;

/* What a piece of a value needs of one input: on each axis of the input, the piece's range on
 * `axis`, moved by `offset`. If `axis` is GS_NONE, it needs all. */
typedef struct gs_reading {
    int64_t offset[GS_BOX_RANK];
    int32_t axis[GS_BOX_RANK];
} gs_reading;

typedef struct gs_demand {
    const gs_value *values;     /* one for each node */
    const gs_reading *readings; /* one for each of the graph's `inputs`; NULL to cut nothing */
    const int32_t *roots;
    int32_t root_count;
    int32_t tracks, wide_size; /* a computed value is held `tracks` times, in floats of this size */
    int64_t budget;            /* the device bytes to stay within */
    int64_t limit;             /* the device bytes that exist for an operator that cannot be cut */
    /* The caller could free so many bytes by copying them to the host and back. If that would at
     * least double its room, it has no use for a plan that costs more. */
    int64_t or_copy;
} gs_demand;

typedef enum gs_action {
    GS_DO_RUN,
    GS_DO_FREE, /* forget the value, wherever it is */
    GS_DO_LOAD, /* bring it to the device, from the host or from where it was given */
    GS_DO_YIELD,
    GS_DO_STORE, /* move it to the host */
    GS_DO_RUN_ON_HOST,
    GS_DO_FETCH, /* bring a piece from the host. It has a box */
    GS_DO_PIECE, /* compute a piece. It has a box, and then one for each input */
    GS_DO_DROP,  /* forget the piece */
    /* The next three have a box, which the piece holds. A value's boxes do not overlap. */
    GS_DO_YIELD_PIECE,
    GS_DO_WRITE, /* put the piece into the whole value, or add it if it is a later part of a sum */
    GS_DO_WRITE_TO_HOST,
    GS_DO_CLOSE /* the whole value has been written */
} gs_action;

typedef struct gs_step {
    gs_action action;
    int32_t node, first_box;
} gs_step;

typedef struct gs_plan {
    gs_step *steps;
    gs_box *boxes;
    int32_t step_count, box_count;
    int64_t peak; /* device bytes. Above the budget if no plan stays within it */
    double work;  /* its cost, as bytes of device memory that could be read in that time */
    bool plain;   /* nothing is cut, stored or run on the host */
    bool refused; /* to copy is better, and the steps must not be taken */
} gs_plan;

/* Plans to yield each root. NULL on failure. */
gs_plan *gs_plan_replay(const gs_graph *graph, const gs_demand *demand, gradsan_error *error);
void gs_plan_free(gs_plan *plan);

#endif
