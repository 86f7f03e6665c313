/* Checks variants of a faulty program, to see which of its tensors each one puts right.
 *
 * A set of tensors is an object whose keys are their names. */
#ifndef GS_EXPERIMENT_PROBES_H
#define GS_EXPERIMENT_PROBES_H

#include "experiment/runner.h"

/* Values inside graphs are named anew by each compile, so they count as one, by this name. */
#define GS_INSIDE_A_GRAPH "a value inside a graph"

/* What the checks said of one variant. */
typedef struct gs_outcome {
    gs_json *wrong;    /* the user's tensors; or GS_INSIDE_A_GRAPH if only such values are */
    gs_json *errors;   /* by tensor; null for one that has no figure */
    gs_json *checks;   /* the set of those that ran */
    gs_json *unjudged; /* gradients */
    bool finished;
} gs_outcome;

gs_outcome gs_outcome_of(gs_json_doc *doc, const gs_json *report);

/* Whether it has finished, and none of the tensors is wrong. */
bool gs_outcome_cures(const gs_outcome *outcome, const gs_json *tensors);

/* The largest among the tensors. */
double gs_outcome_error(const gs_outcome *outcome, const gs_json *tensors);
double gs_tensor_error(const gs_outcome *outcome, const char *name);

/* Those of `tensors` that are in `others` or, unless `inside`, are not. */
gs_json *gs_tensors_among(gs_json_doc *doc, const gs_json *tensors, const gs_json *others,
                          bool inside);

/* Repeats, on variants, the checks that found something. */
typedef struct gs_prober {
    gs_runner *runner;
    gs_json_doc *doc;
    const gs_json *report, *findings; /* of what the compiler is to blame for */
    gs_outcome original;
    gs_json *checks;   /* the array of those to repeat */
    gs_json *accusers; /* the set of those that must run on a variant that compiles anything */
} gs_prober;

gs_prober gs_prober_for(gs_runner *runner);

/* A variant that was judged less than the original has not finished, and cures nothing. */
gs_outcome gs_probe_variant(const gs_prober *prober, const gs_variant *variant, const char *doing);

#endif
