/* The full check of a script: one launch under the checks of `run`, and those it is compared with.
 */
#ifndef GS_EXPERIMENT_SCRIPT_CHECK_H
#define GS_EXPERIMENT_SCRIPT_CHECK_H

#include "experiment/runner.h"
#include "experiment/script/series.h"

typedef struct gs_script_runner {
    gs_runner runner;
    gs_script script;
    const char *command;
    bool notes_stop;          /* whether the report says that the script was stopped */
    const gs_launch *first;   /* the watched launch of the script as it is */
    const gs_launch *unfused; /* the first with eager mode's own kernels in place of Inductor */
    gs_series eager;
    bool eager_pretends;       /* to be compiling */
    struct gs_compared *known; /* the comparisons of such launches so far */
    int trainings;
    const gs_launch *trained; /* the eager arm of the first seed */
    unsigned redraws;         /* the generators in which the compiled arm differs from it */
} gs_script_runner;

/* Sets `first`, and the runner's `report` and `has_run`. `plan` has the watched launch's `suspects`
 * and `dump`. */
void gs_check_script(gs_script_runner *self, gs_launch_plan plan);

/* Methods of the runner. */
gs_json *gs_check_script_variant(gs_runner *runner, const gs_check_plan *plan);
gs_json *gs_check_script_without_hooks(gs_runner *runner, const gs_json **site);

#endif
