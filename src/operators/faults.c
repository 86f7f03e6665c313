#include "operators/faults.h"

#include <string.h>

#include "judge/wording.h"

#define CALL " It was called with {call}."

static const struct {
    const char *mechanism, *message;
} FAULTS[] = {
    {"operator-derivative",
     "The backward of PyTorch's {operator} is not the derivative of its forward for {input}, even "
     "in float64. Check that the inputs are of the kind that its documentation asks for, or write "
     "it in other operators." CALL},
    {"operator-second-derivative",
     "The job differentiates the backward of PyTorch's {operator}, whose derivative for {input} is "
     "wrong, even in float64. Write it in other operators." CALL},
    {"operator-precision",
     "PyTorch's {operator} gives another gradient for {input} than it does in float32, by far more "
     "than rounding its result explains. Call it in float32." CALL},
    {"operator-layout",
     "PyTorch's {operator} gives a gradient for {input} that changes with the strides of its "
     "tensors. Call contiguous() on its inputs." CALL},
    {"operator-kernel",
     "PyTorch's {operator} gives another gradient for {input} than its formula does in float64. "
     "Choose another of its backends, or write it in other operators." CALL},
    {"operator-state",
     "PyTorch's {operator} gave another gradient for {input} in the program than it does when it "
     "is called again. What it saved may have been changed, or not computed again by a "
     "checkpoint." CALL},
    {"operator-dropout",
     "The backward of PyTorch's {operator} does not use the dropout mask of its forward. Call it "
     "on smaller batches, or choose another of its backends." CALL},
    {"wrong-update",
     "The {path} step of {operator} gives other results than its plain step does in float64, from "
     "the same gradients and state. Use it uncompiled, with foreach=False and fused=False."},
    {"lost-update",
     "{percent} % of the update of {operator} is lost: it is too small to change weights in "
     "{dtype}. Keep the weights in float32 and use autocast, or use an optimizer that rounds "
     "stochastically."},
};

char *gs_operator_cause(const char *mechanism, const char *site_json, const char *words_json,
                        gradsan_error *error) {
    for (size_t i = 0; mechanism && i < GS_COUNT(FAULTS); i++) {
        if (strcmp(FAULTS[i].mechanism, mechanism) == 0) {
            gs_json_doc *doc = gs_json_doc_new();
            const gs_json *words = gs_json_argument(doc, words_json);
            gs_text message = {0};
            gs_text_fill(&message, FAULTS[i].message, words);
            gs_json *cause =
                gs_cause_at(doc, gs_json_argument(doc, site_json), mechanism, &message);
            gs_json_set_string(doc, cause, "operator", gs_json_get_string(words, "operator", ""));
            return gs_json_result(doc, cause, error);
        }
    }
    gs_fail(error, GRADSAN_BAD_ARGUMENT, "an operator has no such fault");
    return NULL;
}
