/* A run's parameters, each put together from the pieces that its processes hold. */
#ifndef GS_EXPERIMENT_SIDES_PARAMETERS_H
#define GS_EXPERIMENT_SIDES_PARAMETERS_H

#include "experiment/experiment.h"
#include "record/sketched.h"

/* Replica r of a parameter is made of the pieces whose `copy` is r % `copies`. */
typedef struct gs_placed_piece {
    const gs_piece *piece;
    int32_t copy, copies;
} gs_placed_piece;

typedef struct gs_model_parameter {
    const char *name;
    gs_placed_piece *pieces; /* by rank */
    size_t piece_count;
    /* Of one replica, at its first step: */
    int64_t count;
    int32_t shards, copies;
    gs_sketch fingerprint, weights;
    gradsan_dtype dtype;
    bool is_constant; /* All its elements have one key, so only its name and place tell of it. */
} gs_model_parameter;

/* The parameters are in the order in which the optimizers have them. */
typedef struct gs_model {
    const gs_sketched_run *run;
    gs_model_parameter *parameters;
    size_t count;
} gs_model;

gs_model gs_model_of(gs_experiment *experiment, const gs_sketched_run *run);

/* NULL if there is none. */
gs_model_parameter *gs_parameter_of_model(const gs_model *model, const char *name);

/* Ranks that hold a constant under one name count as its replicas. This takes them for the shards
 * of a whole with so many elements, if they can be. */
bool gs_take_for_shards(gs_model_parameter *parameter, int64_t count);

int32_t gs_copies_at(const gs_model_parameter *parameter, int64_t step);

/* Adds that replica's sketch to `sum`. Returns one of its pieces, or NULL if it has none at that
 * step. `*is_whole` turns false if it has only some. */
const gs_piece *gs_add_replica(const gs_model_parameter *parameter, gs_quantity_kind kind,
                               int64_t step, int32_t copy, gs_sketch *sum, bool *is_whole);

bool gs_same_keys(const gs_sketch *a, const gs_sketch *b);

/* How many keyed buckets of a fingerprint are not 0. */
int gs_buckets_in_use(const gs_sketch *fingerprint);

#endif
