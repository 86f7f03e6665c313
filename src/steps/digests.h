/* Whether two replicas of one DistributedDataParallel hold the same gradients at a step.
 *
 * Each rank gives an object, in which a digest is a short array that keeps distances roughly:
 *
 *   passed    each parameter's digest as the last backward pass ended; null under `no_sync`
 *   given     each one's digest as the optimizer gets it, after the script's own edits
 *   weights   one digest of the weights
 *   shard     optional: has the name of each parameter that this rank updates, if not all
 *
 * A gradient differs only if it does at both moments, so an edit neither causes a fault nor is its
 * cure missed. The ranks must also be at the same step, which uneven inputs can undo: their weights
 * agree, or some gradient does, or both are under `no_sync`. */
#ifndef GS_STEPS_DIGESTS_H
#define GS_STEPS_DIGESTS_H

#include "json/json.h"

/* `{aligned, same_weights, sharded, differing}`. The last maps a name to `[norm, distance]`: the
 * size of the two digests' mean, and their distance from it. `sharded` says that one of those is in
 * our shard and not in theirs. */
gs_json *gs_replicas_compare(gs_json_doc *doc, const gs_json *ours, const gs_json *theirs);

/* What one rank has seen since its gradients differed from another's. */
typedef struct gs_drift {
    bool is_sharded;        /* it updated its shard from its own gradient, for all the ranks */
    bool met_again;         /* the two had the same weights at a later step */
    bool was_edited;        /* between steps, a weight changed other than by shrinking */
    bool step_communicates; /* or nobody could listen */
    bool has_averager;      /* the job holds a known local SGD, whose turn may not have come */
    bool may_be_local; /* no_sync, a hook or a custom optimizer may leave averaging for later */
    bool was_stopped;  /* gradsan ended the job early */
} gs_drift;

typedef enum gs_drift_outcome {
    GS_DRIFT_FAULT,
    GS_DRIFT_AVERAGED,
    GS_DRIFT_MAY_BE_AVERAGED,
    GS_DRIFT_CUT_SHORT
} gs_drift_outcome;

/* For how many steps to watch before that is judged, unless the job ends first. */
int64_t gs_drift_patience(const gs_drift *drift);

gs_drift_outcome gs_judge_drift(const gs_drift *drift);

#endif
