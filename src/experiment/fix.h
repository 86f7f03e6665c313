/* `gradsan fix`: which cures work, and what each costs. */
#ifndef GS_EXPERIMENT_FIX_H
#define GS_EXPERIMENT_FIX_H

#include "experiment/runner.h"

typedef struct gs_fix_plan {
    bool tries_all;
    const char *lacks_backend; /* the interpreter, if gradsan is not installed for it; or NULL */
} gs_fix_plan;

/* Adds the `workarounds` and their `baseline` to the runner's report, and returns that. */
gs_json *gs_fix(gs_runner *runner, gs_fix_plan plan);

/* Adds only the `workarounds` that every table has, untimed. */
gs_json *gs_try_required_cures(gs_runner *runner);

#endif
