/* Starts the user's script under a plan, stops it after the plan's steps, and reads its record.
 *
 * A launch is a `gradsan run` under the file guard. python/gradsan/worker/recorded_run.py is the
 * other side.
 */
#ifndef GS_EXPERIMENT_SCRIPT_LAUNCH_H
#define GS_EXPERIMENT_SCRIPT_LAUNCH_H

#include "experiment/experiment.h"
#include "experiment/variant.h"
#include "record/record.h"

enum { GS_CHECKED_STEPS = 8 };

typedef enum gs_recorded {
    GS_RECORDS_GRADIENTS, /* and losses */
    GS_RECORDS_LOSSES,
    GS_RECORDS_TIMES,
    GS_RECORDS_UPDATES /* as record/sketched.h describes, with the weights held still */
} gs_recorded;

/* How one launch differs from the script as its user runs it. The file `plan` has these keys. */
typedef struct gs_launch_plan {
    int64_t steps;
    int64_t seed;  /* of the generators that the script leaves unseeded */
    int64_t shift; /* is added to the seeds that the script gives PyTorch */
    gs_recorded records;
    bool watched;             /* by the checks of `run` */
    bool kernels;             /* as with `run --kernels` */
    bool suspects;            /* whether to list what experiments can change */
    const char *dump;         /* as with `run --dump` */
    const gs_variant *change; /* to every compile */
    bool uncached; /* The user's graph caches do not answer. Nothing is ever added to them. */
    /* A name for what is added instead, if later launches share it. Without one, no graph can
     * answer for another of the same `uncached` launch. */
    const char *overlay;
    bool eager, without_dropout, in_float32;
    bool nudges;        /* its weights before the first step, in the same way in any script */
    int64_t eager_from; /* a step, or 0 */
    bool pretends;      /* to be compiling, if eager code asks */
    bool drops_hooks;   /* those of tensors */
    int64_t moves[2];   /* seeds, for each of which the weights move by a rounding */
    size_t move_count;
    double epsilon;   /* of that rounding */
    unsigned redraws; /* a bit for each generator that draws other numbers once training starts */
} gs_launch_plan;

typedef struct gs_script {
    gs_experiment *experiment;
    const char *path; /* as it is shown */
    const gs_json *invocation;
    gs_launch_plan plan; /* with the steps and the seed of a check */
    const char *scratch, *executable, *python;
    gs_json *words, *writable, *trusted, *overlays;
    bool is_guarded;
    double step_timeout; /* 0 until it is known */
    int launches;
} gs_script;

/* One that has ended. */
typedef struct gs_launch {
    const char *folder, *doing;
    const char *failure; /* what follows "the script", if it went wrong */
    bool was_stopped;
    gs_record record; /* without its tensors */
    gs_json *report;  /* if it was watched */
} gs_launch;

/* `options` are `{invocation, seed, words, writable, trust, scratch, executable, python}`. All but
 * the first two are spelled as for gs_spelled_path. */
gs_script gs_script_from(gs_experiment *experiment, const gs_json *options);

/* Refuses the input, with the cause, if the file guard cannot be set up here. */
void gs_try_guard(gs_script *script);

/* `doing` says what it is for. */
const gs_launch *gs_launch_script(gs_script *script, const char *doing, const gs_launch_plan *plan);

/* One line on why it failed, with no secret in it. */
const char *gs_launch_error(const gs_script *script, const gs_launch *launch);

/* For one that has failed by its own fault. `when` follows the failure, and may be empty. */
_Noreturn void gs_refuse_script(const gs_script *script, const gs_launch *launch, const char *when);

#endif
