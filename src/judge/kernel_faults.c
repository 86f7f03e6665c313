#include "judge/kernel_faults.h"

#include <string.h>

#include "judge/wording.h"

#define BY_SLOPES "finite_differences"

typedef struct kernel_fault {
    const char *mechanism, *measure;
    const char *message; /* what follows "The backward of X" */
    const char *stage;   /* of the compiler, if that is to blame */
} kernel_fault;

static const kernel_fault FAULTS[] = {
    {"wrong-derivative", BY_SLOPES,
     .message = "does not give the derivative of its forward for {input}. Look for a wrong or "
                "missing term. In a GPU kernel, also look at how it masks its last block. If it "
                "is meant to differ, as with a solver's tolerance or with statistics that are "
                "computed outside it, use "
                "--trust or --baseline."},
    {"wrong-second-derivative", BY_SLOPES,
     .message = "is itself differentiated, and its derivative for {input} is wrong. Autograd takes "
                "what forward has computed on the way for a constant. Save only inputs and "
                "outputs, compute the rest again in backward, and leave gradients enabled there."},
    {"assumed-strides", "other_strides",
     .message = "gives a result for {input} that changes with the strides of grad_output. Call "
                "contiguous() on that, or pass its strides to the kernel."},
    {"ignored-grad-output", "scaled_grad_output",
     .message = "gives a result for {input} that does not scale with grad_output. That is wrong "
                "under accumulation, loss scaling or a weighted loss."},
    {"unwritten-memory", "poisoned_memory",
     .message = "gives a result for {input} that depends on memory which nothing has written. "
                "Start from zeros, or write every element."},
    {"unrepeatable-backward", "second_call",
     .message = "gives another result for {input} each time. It draws new random numbers in place "
                "of forward's, or "
                "it has a race."},
    {"wrong-first-call", "second_call",
     .message = "gave another result for {input} in the program than when it is called again. "
                "Calls may share state, or an autotuner's trial runs may add up: give that "
                "reset_to_zero or restore_value."},
    {"narrow-accumulator", "wider_dtype",
     .message = "gives another result for {input} than the same code does in a wider dtype. Keep "
                "its sums in float32."},
    {"overwritten-tensor", "overwritten_tensors",
     .message = "overwrites {input}, which {reader} has yet to read. Write to a new tensor."},
    {"repeated-random-draw", BY_SLOPES,
     .message = "is wrong for {input}. Dynamo compiles its forward but not its backward, so the "
                "two may draw other numbers.",
     .stage = "dynamo"},
};

static const kernel_fault *fault_named(const char *mechanism) {
    for (size_t i = 0; mechanism && i < GS_COUNT(FAULTS); i++) {
        if (strcmp(FAULTS[i].mechanism, mechanism) == 0) {
            return &FAULTS[i];
        }
    }
    return NULL;
}

char *gs_kernel_cause(const char *mechanism, const char *site_json, const char *words_json,
                      gradsan_error *error) {
    const kernel_fault *fault = fault_named(mechanism);
    if (!fault) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "a kernel has no such fault");
        return NULL;
    }
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *words = gs_json_argument(doc, words_json);
    const char *kernel = gs_json_get_string(words, "kernel", "");
    gs_text message = {0};
    gs_text_format(&message, "The %s of %s ", gs_json_get_string(words, "part", "backward"),
                   kernel);
    gs_text_fill(&message, fault->message, words);
    if (!fault->stage && gs_json_get(words, "call")) {
        gs_text_fill(&message, " It was called with {call}.", words);
    }
    gs_json *cause = gs_cause_at(doc, gs_json_argument(doc, site_json), mechanism, &message);
    gs_json_set_string(doc, cause, "kernel", kernel);
    gs_json_set_string(doc, cause, "stage", fault->stage);
    return gs_json_result(doc, cause, error);
}

const char *gs_kernel_measure(const char *mechanism) {
    const kernel_fault *fault = fault_named(mechanism);
    return fault ? fault->measure : BY_SLOPES;
}
