#include "experiment/stages.h"

static const struct {
    const char *name, *backend, *message;
} STAGES[] = {
    {"dynamo", "eager", "Dynamo captures something other than what this line does in eager mode."},
    {"aot-autograd", "aot-autograd",
     "AOTAutograd traces this line, or its derivative, differently from eager mode."},
    {"decomposition", "decomposition",
     "The operators that this line is decomposed into compute something else."},
    {"partitioner", "partitioner",
     "The split into a forward and a backward graph changes what this line computes."},
    {"inductor-codegen", NULL,
     "Inductor generates a wrong kernel for this line or for its derivative."},
    {"inductor-pass", NULL,
     "One of Inductor's graph passes rewrites this line into something else."}};

const char *gs_stage_name(gs_compile_stage stage) {
    return STAGES[stage].name;
}

const char *gs_stage_message(gs_compile_stage stage) {
    return STAGES[stage].message;
}

static gs_variant without_passes(const gs_prober *prober) {
    static const char *const PASSES[] = {"pattern_matcher", "use_pre_grad_passes",
                                         "use_joint_graph_passes", "use_post_grad_passes"};
    const gs_json *settings = prober->runner->kind->settings(prober->runner);
    gs_variant variant = {0};
    for (size_t i = 0; i < GS_COUNT(PASSES); i++) {
        if (gs_json_get(gs_json_get(settings, gs_field_name(GS_FIELD_OPTIONS)), PASSES[i])) {
            gs_variant_set(prober->doc, &variant, GS_FIELD_OPTIONS, PASSES[i],
                           gs_json_bool(prober->doc, false));
        }
    }
    return variant;
}

bool gs_is_wrong_after(gs_stages *stages, gs_compile_stage stage, const gs_json *tensors) {
    const gs_prober *prober = stages->prober;
    gs_outcome *outcome = &stages->outcomes[stage];
    if (!outcome->wrong) {
        gs_variant variant = STAGES[stage].backend
                                 ? (gs_variant){.backend = STAGES[stage].backend, .in_place = true}
                                 : without_passes(prober);
        gs_expect_trials(prober->runner->experiment, GS_STAGE_CODEGEN - stage,
                         "stages of the compiler to try");
        *outcome = gs_probe_variant(
            prober, &variant,
            gs_json_format(prober->doc, "compiling only as far as %s", STAGES[stage].name));
    }
    /* Inductor without its passes may not compile at all, which is no evidence against them. */
    return gs_json_count(gs_tensors_among(prober->doc, tensors, outcome->wrong, true)) ||
           (stage == GS_STAGE_CODEGEN && !outcome->finished);
}

gs_compile_stage gs_stage_at_fault(gs_stages *stages, const gs_json *tensors) {
    gs_compile_stage stage = GS_STAGE_DYNAMO;
    while (stage < GS_STAGE_PASSES && !gs_is_wrong_after(stages, stage, tensors)) {
        stage++;
    }
    return stage;
}
