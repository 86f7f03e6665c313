/* Finds the fewest values to pin, and operators to leave uncompiled, that cure a fault. */
#ifndef GS_EXPERIMENT_INTERVENTIONS_H
#define GS_EXPERIMENT_INTERVENTIONS_H

#include "experiment/probes.h"

/* Either a pin or an operator. */
typedef struct gs_intervention {
    const gs_json *pin;
    const char *selector;
    const char *dumped_selector; /* If the case is a dump, the same in the program that it is of. */
    const char *file;            /* "" if it has no line */
    double line;
    const gs_json *cause;   /* the keys of its finding */
    const gs_json *hazards; /* that pass through an operator's line: `{notable, cause}` */
} gs_intervention;

/* In the order of the suspects. */
typedef struct gs_interventions {
    const gs_intervention **items;
    size_t count;
} gs_interventions;

/* Probes each set once. Start from `{.prober = prober}`. */
typedef struct gs_intervention_search {
    const gs_prober *prober;
    struct gs_probed *probed;
    int probes;
} gs_intervention_search;

const gs_outcome *gs_outcome_with(gs_intervention_search *search, gs_interventions chosen);

/* A minimal set, and in `cured` the tensors that it puts right: all that any set can. */
gs_interventions gs_smallest_cure(gs_intervention_search *search, const gs_json **cured);

/* An empty set with room for so many. */
gs_interventions gs_interventions_for(gs_experiment *experiment, size_t room);

#endif
