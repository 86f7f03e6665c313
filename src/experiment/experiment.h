/* An experiment decides which runs a command needs, and what they show.
 *
 * Its driver, python/gradsan/core/experiment.py, calls gs_experiment_next, does what that asks, and
 * gives the answer to gs_experiment_feed. Searches nest: `converge` looks for a cure, which may
 * look for operators. So that each can be a plain function, an experiment has a thread of its own.
 * The two take turns, and never run at once. The driver therefore hears signals and raises
 * exceptions in its own code, and may free the experiment after any request.
 *
 * A request is `{"ask": NAME, ...}`. Every driver knows these, which need no answer:
 *
 *     progress   {message, compiled}: what is being done
 *     begin_run  {doing, count}: a run starts. `count` says which it is, and how many are left
 *     publish    {report}: the report so far
 *     pause      for a few hundredths of a second, while a child process runs
 *     refuse     {message}: the input is bad. This is the last request
 *     finish     {result}: so is this */
#ifndef GS_EXPERIMENT_EXPERIMENT_H
#define GS_EXPERIMENT_EXPERIMENT_H

#include "json/json.h"

typedef struct gs_experiment gs_experiment;

/* Gives the result. */
typedef gs_json *gs_procedure(gs_experiment *experiment, const gs_json *options);

/* ---- For the driver ---- */

gs_experiment *gs_experiment_start(gs_procedure *procedure, const char *options_json,
                                   gradsan_error *error);
/* The next request, which the caller frees. */
char *gs_experiment_next(gs_experiment *experiment, gradsan_error *error);
bool gs_experiment_feed(gs_experiment *experiment, const char *answer_json, gradsan_error *error);
void gs_experiment_free(gs_experiment *experiment);

/* ---- For a procedure. These do not return if memory has run out, or if the driver frees the
 * experiment. So all that it owns is in its document, or has been given to gs_defer. ---- */

gs_json_doc *gs_doc(const gs_experiment *experiment);
/* For an allocation that is made elsewhere. */
void gs_require_memory(gs_experiment *experiment, bool has_memory);
/* Zeroed. */
void *gs_allocate(gs_experiment *experiment, size_t count, size_t size);
/* Returns `resource`, which is released with the experiment. NULL means that memory ran out. */
void *gs_defer(gs_experiment *experiment, void (*release)(void *), void *resource);

/* `arguments` is an object, or NULL for none. */
gs_json *gs_ask(gs_experiment *experiment, const char *name, gs_json *arguments);

/* `compiled` says that a crash or a hang would be the compiler's, and not the eager program's. */
void gs_progress(gs_experiment *experiment, const char *message, bool compiled);
/* Say what is to come, for the runs that begin from now on. `what` follows the number, as in "to
 * finish the check". With the first, each run takes one from the `count`. The second is for a
 * search whose every trial may take several runs, and counts the trials that follow the next. */
void gs_expect_runs(gs_experiment *experiment, int64_t count, bool is_exact, const char *what);
void gs_expect_trials(gs_experiment *experiment, int64_t most, const char *what);
void gs_begin_run(gs_experiment *experiment, const char *doing);
/* For one that is counted in another way. */
void gs_begin_counted(gs_experiment *experiment, const char *doing, const char *count);
void gs_publish(gs_experiment *experiment, gs_json *report);
void gs_pause(gs_experiment *experiment);
_Noreturn void gs_refuse_input(gs_experiment *experiment, const char *message);

#endif
