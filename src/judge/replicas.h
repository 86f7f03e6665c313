/* Whether two replicas of one DistributedDataParallel hold the same gradients at a step.
 *
 * Each rank gives an object, in which a digest is a short array that keeps distances roughly:
 *
 *   passed    each parameter's digest as the last backward pass ended; null under `no_sync`
 *   given     each one's digest as the optimizer gets it, after the script's own edits
 *   weights   one digest of the weights
 *
 * A gradient differs only if it does at both moments, so an edit neither causes a fault nor is its
 * cure missed. The ranks must also be at the same step, which uneven inputs can undo: their weights
 * agree, or some gradient does, or both are under `no_sync`. */
#ifndef GS_JUDGE_REPLICAS_H
#define GS_JUDGE_REPLICAS_H

#include "json/json.h"

/* `{aligned, same_weights, differing}`, where the last maps a name to `[norm, distance]`: the size
 * of the two digests' mean, and their distance from it. */
gs_json *gs_replicas_compare(gs_json_doc *doc, const gs_json *ours, const gs_json *theirs);

/* The same as JSON text. Free the result with gs_free. */
char *gs_replicas_compare_json(const char *ours, const char *theirs, gradsan_error *error);

#endif
