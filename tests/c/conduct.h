/* Runs a test as an experiment's procedure. */
#ifndef GS_TESTS_CONDUCT_H
#define GS_TESTS_CONDUCT_H

#include "check.h"
#include "experiment/experiment.h"

#include <stdlib.h>

/* It may publish and show progress, and must finish. */
static inline void conduct(gs_procedure *test) {
    gs_experiment *experiment = gs_experiment_start(test, "{}", NULL);
    bool has_finished = false;
    for (char *request = NULL; !has_finished && (request = gs_experiment_next(experiment, NULL));) {
        has_finished = strstr(request, "\"ask\":\"finish\"") != NULL;
        free(request);
    }
    CHECK(has_finished);
    gs_experiment_free(experiment);
}

#endif
