#include "report/checks.h"

#include <string.h>

static const gs_check CHECKS[] = {
    {.name = "backward",
     .python = "checks.backward:check_backward",
     .moment = "backward",
     .against = "a high-precision replay of the backward graph",
     .scope = GS_SCOPE_GRADIENTS,
     .vouches = GS_VOUCHES_ALWAYS,
     .blames = GS_BLAMES_COMPILER,
     .message = "The compiled backward pass does not compute what its graph says.",
     .stage = "inductor-codegen",
     .preference = 4},
    {.name = "forward",
     .python = "checks.forward:check_forward",
     .moment = "forward",
     .against = "a high-precision replay of the forward graph",
     .scope = GS_SCOPE_GRAPH,
     .vouches = GS_VOUCHES_NOWHERE,
     .blames = GS_BLAMES_COMPILER,
     .message = "The compiled forward pass does not compute what its graph says.",
     .stage = "inductor-codegen",
     .preference = 1},
    {.name = "trace",
     .python = "tracing.check:check_trace",
     .moment = "once",
     .against = "the eager program in float64",
     .scope = GS_SCOPE_GRAPH,
     .vouches = GS_VOUCHES_FOR_CASES,
     .blames = GS_BLAMES_COMPILER,
     .message = "The captured graphs do not compute what the program says, even in float64.",
     .preference = 2,
     .may_lack_memory = true},
    {.name = "eager",
     .python = "checks.eager:check_eager",
     .moment = "steps",
     .against = "eager mode",
     .scope = GS_SCOPE_PROGRAM,
     .vouches = GS_VOUCHES_FOR_CASES,
     .blames = GS_BLAMES_COMPILER,
     .message = "The step differs from eager mode, although each compiled graph is consistent.",
     .preference = 3},
    {.name = "update",
     .python = "updates.check:UpdateCheck",
     .moment = "events",
     .against = "the optimizer's plain step in float64",
     .scope = GS_SCOPE_UPDATE,
     .vouches = GS_VOUCHES_NOWHERE,
     .blames = GS_BLAMES_PROGRAM},
    {.name = "step",
     .python = "steps.check:StepCheck",
     .moment = "events",
     .against = "what the optimizer should get",
     .scope = GS_SCOPE_UPDATE,
     .vouches = GS_VOUCHES_NOWHERE,
     .blames = GS_BLAMES_PROGRAM},
    {.name = "kernel",
     .python = "kernels.check:KernelCheck",
     .moment = "events",
     .against = "the kernel's own forward",
     .scope = GS_SCOPE_KERNEL,
     .vouches = GS_VOUCHES_ALWAYS,
     .blames = GS_BLAMES_PROGRAM},
    {.name = "operator",
     .python = "operators.check:OperatorCheck",
     .moment = "events",
     .against = "each operator between the loss and the parameter, in float64",
     .scope = GS_SCOPE_OPERATORS,
     .vouches = GS_VOUCHES_ALWAYS,
     .blames = GS_BLAMES_PROGRAM},
    {.name = "same-as",
     .scope = GS_SCOPE_TWO_PROGRAMS,
     .vouches = GS_VOUCHES_FOR_CASES,
     .blames = GS_BLAMES_COMPILER},
    {.name = "compare",
     .scope = GS_SCOPE_TWO_PROGRAMS,
     .vouches = GS_VOUCHES_ALWAYS,
     .blames = GS_BLAMES_PROGRAM},
};

const gs_check *gs_check_named(const char *name) {
    static const gs_check unknown = {.name = ""};
    for (size_t i = 0; i < GS_COUNT(CHECKS); i++) {
        if (strcmp(CHECKS[i].name, name) == 0) {
            return &CHECKS[i];
        }
    }
    return &unknown;
}

const gs_check *gs_check_of(const gs_json *entry) {
    return gs_check_named(gs_json_get_string(entry, "check", ""));
}

bool gs_is_own(const gs_json *entry) {
    return gs_check_of(entry)->blames == GS_BLAMES_PROGRAM;
}

size_t gs_count_own(const gs_json *list) {
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(list); i++) {
        count += gs_is_own(gs_json_at(list, i));
    }
    return count;
}

size_t gs_count_in_scope(const gs_json *list, gs_scope scope) {
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(list); i++) {
        count += gs_check_of(gs_json_at(list, i))->scope == scope;
    }
    return count;
}

char *gs_checks_json(gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *rows = gs_json_object(doc);
    for (size_t i = 0; i < GS_COUNT(CHECKS); i++) {
        gs_json *row = gs_json_set(doc, rows, CHECKS[i].name, gs_json_object(doc));
        gs_json_set_string(doc, row, "python", CHECKS[i].python);
        gs_json_set_string(doc, row, "moment", CHECKS[i].moment);
        gs_json_set_string(doc, row, "message", CHECKS[i].message);
        gs_json_set_string(doc, row, "stage", CHECKS[i].stage);
    }
    char *json = gs_json_dump(doc, rows, error);
    gs_json_doc_free(doc);
    return json;
}
