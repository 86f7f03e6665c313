/* Turns what the comparer says of two launches into entries of a report. */
#ifndef GS_EXPERIMENT_SCRIPT_RESULTS_H
#define GS_EXPERIMENT_SCRIPT_RESULTS_H

#include "experiment/causes.h"
#include "experiment/gaps.h"

typedef struct gs_script_result {
    const gs_json *tensors, *findings; /* that are wrong: arrays, or NULL */
    const char *blocker;  /* why the comparison cannot support a pass, and what to do */
    const char *left_out; /* otherwise, the steps that could not be compared */
    bool is_misaligned;   /* Either is because the two sides drew other random numbers. */
    bool has_failed;      /* The doubt is that a launch failed. */
} gs_script_result;

/* What a difference would mean. A finding gets the line that first reads its worst tensor. */
typedef struct gs_meaning {
    const char *against;
    gs_cause cause;
    bool warn_only;
} gs_meaning;

/* For a comparer that has judged all of `difference`. */
gs_script_result gs_script_result_of(gs_json_doc *doc, const gs_comparer *comparer,
                                     const gs_comparer_plan *plan, const gs_difference *difference,
                                     const gs_meaning *meaning);

#endif
