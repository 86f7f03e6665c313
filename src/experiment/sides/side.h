/* One side of `compare`: a command, which runs when it is first needed, or a record. */
#ifndef GS_EXPERIMENT_SIDES_SIDE_H
#define GS_EXPERIMENT_SIDES_SIDE_H

#include "experiment/script/launch.h"
#include "record/file.h"

/* How a command runs otherwise than as its user typed it. */
typedef struct gs_rewrites {
    bool without_dropout, in_float32, nudged;
} gs_rewrites;

typedef struct gs_side {
    gs_script script;
    const char *record; /* its path, or NULL for a command */
    gs_record_content content;
    const char *last_line;   /* that the command printed as it was given */
    const gs_launch *failed; /* the latest launch, if that went wrong */
} gs_side;

/* `options` are `{script, record, command}`: as for gs_script_from, the spelled path that the side
 * may be, and the words of its command. Refuses the input if that is a file, and no sound record.
 */
gs_side gs_side_from(gs_experiment *experiment, const char *name, const gs_json *options);

/* With an `epsilon`, its weights move by such a rounding. NULL if the command fails, and for a run
 * that a record lacks. `stored` may be NULL. */
const gs_sketched_run *gs_run_side(gs_side *side, gs_rewrites rewrites, double epsilon,
                                   gs_stored_run *stored);

/* The same as the command was typed. Refuses the input if it fails. */
const gs_sketched_run *gs_run_side_as_given(gs_side *side, gs_stored_run *stored);

/* By how much the floor moves the weights of a run of this precision. */
double gs_epsilon_of(gradsan_dtype precision);

/* The coarsest dtype of its passes and its weights. */
gradsan_dtype gs_precision_of(const gs_sketched_run *run);

#endif
