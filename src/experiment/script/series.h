/* Launches of a script under one plan, and comparing two such series. */
#ifndef GS_EXPERIMENT_SCRIPT_SERIES_H
#define GS_EXPERIMENT_SCRIPT_SERIES_H

#include "experiment/script/launch.h"
#include "experiment/script/results.h"

/* Each costs a whole start of the script, where a case has a step to take. */
enum { GS_SCRIPT_MOVES = 2, GS_SERIES_LAUNCHES = 2 + GS_SCRIPT_MOVES };

/* Each launch is made once, when it is first needed. The first may be given. */
typedef struct gs_series {
    gs_script *script;
    const char *doing;
    gs_launch_plan plan;
    const gs_launch *first, *repeat, *moved[GS_SCRIPT_MOVES];
} gs_series;

const gs_launch *gs_first_launch(gs_series *series);

/* `confirms` is as in gs_comparer_plan. */
gs_script_result gs_compare_series(gs_series *candidate, gs_series *reference,
                                   gradsan_dtype precision, const gs_meaning *meaning,
                                   bool confirms);

/* Whether the first launches of the two differ, so that comparing would take further ones. */
bool gs_series_differ(gs_series *candidate, gs_series *reference, gradsan_dtype precision);

/* Of a comparison for which that launch has failed. */
gs_script_result gs_failed_result(const gs_script *script, const char *against,
                                  const gs_launch *launch);

#endif
