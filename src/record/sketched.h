/* One run of a side of `compare`: sketches of each parameter's gradient and update at each step.
 *
 * A process leaves two files in the folder of record/record.h. PID.calls has a line of JSON for
 * each call of an optimizer:
 *
 *     step          from 0, over all the command's processes in turn
 *     new           the parameters that no earlier call had: [{name, shape, count, dtype, order,
 *                   was_zero}]. `count` is of this rank's elements, and `order` counts from the
 *                   loss. A part of a DTensor also has its `corner`, whether it is cut `in_rows`,
 *                   and then its `offset` in elements
 *     parameters    those of this call, by their places among all of the process's `new` ones
 *     absent        the places in that list of those whose gradient is None, wholly or in some rows
 *     edited        and of those that the script has changed since their previous call
 *     groups        each one's place in `settings`, which has each group's numbers and switches
 *     optimizer     its class. It `is_fresh` if it has no state yet, and `is_seeded` if its update
 *                   is of seeded gradients
 *     clip          the limit to which it has clipped inside its step so far; -1 if that is not
 *                   known, and null if it has not. `clip_by` is "norm" or "value", if that is known
 *     scale         what the gradients must be divided by. It `is_scaled` if a scaler is at work
 *     passes        the backward passes since the last call, with the sum of their `loss`es
 *     draws         since then, a word for each state that the global generators were seen in
 *     dropped       since then too: the calls of dropout that were turned off, and their elements
 *     precision, dropout, left_out, waiting, untrained, shuffles, has_batch_norm, torch, device
 *                   as in gs_sketched_run, so far
 *
 * PID.sketches has the call's `gs_sketch`es: the fingerprint and the weights of each new parameter,
 * then each parameter's gradient, then each one's update, and then the edits. An edit counts as
 * part of the previous update, whose norm is then not known. */
#ifndef GS_RECORD_SKETCHED_H
#define GS_RECORD_SKETCHED_H

#include "stats/sketch.h"
#include "json/json.h"

typedef enum gs_quantity_kind { GS_GRADIENT, GS_UPDATE, GS_KINDS } gs_quantity_kind;

/* All NULL if no optimizer had the piece at that step. */
typedef struct gs_piece_step {
    gs_sketch *sketches[GS_KINDS];
    const gs_json *call, *settings;
    bool is_absent; /* Its gradient is None. */
} gs_piece_step;

/* One process's part of a parameter. */
typedef struct gs_piece {
    const char *name;
    const gs_json *label; /* its entry in `new` */
    int64_t count, rank;  /* The rank is -1 if the process has none. */
    int64_t first, last;  /* of its steps */
    gradsan_dtype dtype;
    const gs_sketch *fingerprint, *weights;
    gs_piece_step *steps;
    bool is_edited; /* between two steps */
} gs_piece;

/* Of the lowest rank, but for the loss, which is the ranks' mean and may be NaN. */
typedef struct gs_step_facts {
    double loss;
    int64_t passes, ranks;
    const char *draws;
    double dropout_calls, dropped; /* The elements are summed over the ranks, and may be NaN. */
    bool overflowed;               /* on any rank, under a scaler */
} gs_step_facts;

typedef struct gs_sketched_run {
    gs_piece *pieces; /* by rank */
    size_t count;
    int64_t steps, ranks;
    gs_step_facts *facts;    /* of each step */
    gradsan_dtype precision; /* the coarsest in any backward pass */
    gs_json *dropout;        /* the rates that were turned off, in order */
    /* A few names of parameters that were not sketched: those that are trained but could not be,
     * those whose optimizer has taken no step, and those that get a gradient but never change. */
    gs_json *left_out, *waiting, *untrained;
    bool shuffles; /* A sampler draws the order of its data. */
    bool has_batch_norm;
    const char *torch, *device;
} gs_sketched_run;

/* A run as it is stored: `[{rank, calls}]` for its processes, and all their sketches in turn. */
typedef struct gs_stored_run {
    gs_json *processes;
    gs_sketch *sketches;
    size_t count;
} gs_stored_run;

/* All results belong to `doc`. A call that was cut short is left out. */
bool gs_stored_run_load(gs_json_doc *doc, const char *folder, gs_stored_run *stored,
                        gradsan_error *error);

/* It borrows from `stored`, and trusts none of its numbers. */
bool gs_sketched_run_of(gs_json_doc *doc, const gs_stored_run *stored, gs_sketched_run *run,
                        gradsan_error *error);

/* The one that rounds more. */
gradsan_dtype gs_coarser(gradsan_dtype a, gradsan_dtype b);

#endif
