/* What experiments do with a program that has been checked once. There are two runners.
 *
 * A case runs in the driver's process, since `gradsan.check` takes live objects. Its runner passes
 * each call on to the method of that name in python/gradsan/pytorch/runners/case.py. A script runs
 * as a guarded child, and its runner reads the record that this leaves. */
#ifndef GS_EXPERIMENT_RUNNER_H
#define GS_EXPERIMENT_RUNNER_H

#include "experiment/experiment.h"
#include "experiment/variant.h"

/* One more check of the program. */
typedef struct gs_check_plan {
    gs_variant variant;
    const char *doing;
    const gs_json *checks; /* an array of the names that are needed, or NULL for all */
    bool with_caches;
} gs_check_plan;

/* What a variant costs. The first two fields are the caller's. */
typedef struct gs_cost {
    const char *name;
    gs_variant variant;
    const double *seconds; /* of a step, in each round. Those of two costs pair up */
    size_t rounds;
    size_t launches;                    /* that the rounds are from, equally many from each */
    double compile_seconds, peak_bytes; /* NaN if not known */
    const char *failure;
} gs_cost;

enum { GS_CHECKPOINTS = 10 };

/* One arm of one seed. Each seed's first is the eager arm, and its second the compiled one. */
typedef struct gs_training_plan {
    const char *arm, *doing;
    const gs_variant *variant; /* NULL for eager mode */
    int64_t seed, steps;
    int64_t trainings; /* of all arms and seeds, at most */
    /* A program that seeds itself would repeat one run, whose luck would pass for an effect. So the
     * weights of each seed but the first move by a rounding. */
    bool is_first_seed;
    bool is_perturbed; /* They move by one more, and other random numbers are drawn. */
    bool is_unrounded; /* The gradients are computed in float64. */
    bool is_reference; /* If this fails, the input is refused. */
} gs_training_plan;

typedef struct gs_training {
    double curve[GS_CHECKPOINTS + 1]; /* the loss at each checkpoint that it reached */
    size_t points;
    int64_t steps; /* that it took */
    /* Each function's rounding favours the weights that it has trained. This is the last loss by a
     * measure that all arms share, or NaN for the reason that `no_neutral_loss` gives. */
    double neutral_loss;
    const char *no_neutral_loss, *failure;
    bool is_one_batch;
    const gs_json *notes;
} gs_training;

typedef struct gs_runner gs_runner;

typedef struct gs_runner_kind {
    gs_json *(*check)(gs_runner *runner, const gs_check_plan *plan);
    /* The `eager` check, with no tensor hook in eager mode, and the site of the first hook. NULL if
     * there is none. */
    gs_json *(*check_without_hooks)(gs_runner *runner, const gs_json **site);
    /* As python/gradsan/pytorch/session/suspects.py lists them. */
    const gs_json *(*suspects)(gs_runner *runner);
    /* By field, the settings that this PyTorch has, with their values or with null. */
    const gs_json *(*settings)(gs_runner *runner);
    /* The lines that a user pastes to get a cure, which `gradsan.cure` knows by these `names`. */
    const char *(*code)(gs_runner *runner, const gs_variant *variant, const gs_json *names);
    void (*time)(gs_runner *runner, gs_cost *costs, size_t count);
    gs_training (*train)(gs_runner *runner, const gs_training_plan *plan);
    /* A script brings its own data, so its losses are those of training, and its neutral loss is
     * that of its last steps, which are eager in every arm. A case has held-out batches, and its
     * neutral loss is computed in float64. */
    bool is_script;
} gs_runner_kind;

struct gs_runner {
    const gs_runner_kind *kind;
    gs_experiment *experiment;
    gs_json *report; /* of the program as it is */
    /* Any variant compiles the program in another way, which may lose the fault by itself. */
    bool is_compiled_anew;
    bool has_run; /* compiled code, without failing */
};

/* Writes the steps after which a training is measured, from 0 on, and returns their number. */
static inline size_t gs_checkpoints(int64_t steps, int64_t checkpoints[GS_CHECKPOINTS + 1]) {
    size_t count = 0;
    for (int64_t k = 0; k <= GS_CHECKPOINTS; k++) {
        int64_t step = steps / GS_CHECKPOINTS * k + steps % GS_CHECKPOINTS * k / GS_CHECKPOINTS;
        if (!count || step > checkpoints[count - 1]) {
            checkpoints[count++] = step;
        }
    }
    return count;
}

/* How many of a training's steps are the arm's own: in a script, one in twenty is eager. */
static inline int64_t gs_own_steps(const gs_runner *runner, int64_t steps) {
    enum { EAGER_SHARE = 20 };
    return steps - (!runner->kind->is_script ? 0 : steps < EAGER_SHARE ? 1 : steps / EAGER_SHARE);
}

#endif
