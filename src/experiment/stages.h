/* Names the stage at fault, by adding the compiler's stages one at a time. */
#ifndef GS_EXPERIMENT_STAGES_H
#define GS_EXPERIMENT_STAGES_H

#include "experiment/probes.h"

/* In the order in which they are added. */
typedef enum gs_compile_stage {
    GS_STAGE_DYNAMO,
    GS_STAGE_AOT_AUTOGRAD,
    GS_STAGE_DECOMPOSITION,
    GS_STAGE_PARTITIONER,
    GS_STAGE_CODEGEN,
    GS_STAGE_PASSES
} gs_compile_stage;

/* Probes each stage once, and only when it is needed. Start from `{.prober = prober}`. */
typedef struct gs_stages {
    const gs_prober *prober;
    gs_outcome outcomes[GS_STAGE_PASSES];
} gs_stages;

/* Whether one of the tensors is wrong with the pipeline up to and including that stage. */
bool gs_is_wrong_after(gs_stages *stages, gs_compile_stage stage, const gs_json *tensors);

/* The first stage of which that is so. */
gs_compile_stage gs_stage_at_fault(gs_stages *stages, const gs_json *tensors);

/* As in a report; and a sentence on what a fault of that stage does to a line. */
const char *gs_stage_name(gs_compile_stage stage);
const char *gs_stage_message(gs_compile_stage stage);

#endif
