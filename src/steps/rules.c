#include "steps/rules.h"

typedef struct rule_row {
    gs_step_rule rule;
    const char *mechanism;
    const char *message; /* NULL if the rule has several */
    const char *note;    /* on each tensor; NULL if they have figures, against this: */
    const char *against;
    const char *kind; /* of its tensors; NULL for gradients */
} rule_row;

static const rule_row RULES[] = {
    {GS_RULE_CLEARED, "cleared-gradients",
     .message = "The gradients are cleared between the backward pass and the optimizer's step, so "
                "in {steps} steps it has learnt nothing. Call zero_grad after the step, or before "
                "the backward pass.",
     .note = "its gradient is thrown away"},
    {GS_RULE_CLIPPED, "clipped-while-scaled",
     .message = "The gradients are clipped to {limit} while they carry the loss scale of {scale}, "
                "and are then divided by it. Call scaler.unscale_(optimizer) before this line.",
     .against = "the gradient, clipped after unscaling"},
    {GS_RULE_FROZEN, "frozen-weights-move",
     .message = "{names} no longer requires a gradient, but still has one of zeros. So this step "
                "goes on moving it, by its momentum and its weight decay. Set .grad to None when "
                "you freeze it.",
     .note = "it is frozen, and moves", .kind = "state"},
    {GS_RULE_NARROW_SUM, "narrow-accumulation",
     .message = "{passes} backward passes are summed in a {dtype} .grad, where the later ones "
                "round away. Keep the parameters in float32 and use autocast, or add each pass's "
                "gradient to a float32 copy.",
     .against = "a float32 sum of the same passes"},
    {GS_RULE_NO_GRADIENT, "no-gradient",
     .message = "The forward pass uses {names}, but in {steps} steps no gradient came back. "
                "{advice} If that is meant, set requires_grad to False.",
     .note = "it never gets a gradient"},
    {GS_RULE_NON_FINITE, "non-finite-weights", .kind = "state"},
    {GS_RULE_RECOMPUTED, "recompute-differs",
     .message = "This checkpoint computes other values in the backward pass than in the forward "
                "pass, so the gradients belong to neither. Leave preserve_rng_state on, draw only "
                "from PyTorch's default generators, and change no state inside it.",
     .against = "the checkpoint's forward pass"},
    {GS_RULE_STALE, "stale-optimizer",
     .message = "No optimizer holds {names}, so its gradient is lost, while this one holds a "
                "parameter that the trained model lacks. Make the optimizer after the last change "
                "to the model.",
     .note = "no optimizer holds it"},
    {GS_RULE_UNCLEARED, "uncleared-gradients",
     .message = "The gradients of the last step are still there when the next backward pass adds "
                "to them, so each step uses the sum of all before it. Call zero_grad after this "
                "line.",
     .note = "it holds earlier steps' gradients too"},
    {GS_RULE_UNSYNCED, "unsynced-replicas",
     .message = "Ranks {low} and {high} give their optimizers different gradients, so {harm}. "
                "{advice}{hook}",
     .against = "the mean of both ranks' gradients"},
};

static const rule_row *row_of(gs_step_rule rule) {
    static const rule_row unknown = {.message = ""};
    for (size_t i = 0; i < GS_COUNT(RULES); i++) {
        if (RULES[i].rule == rule) {
            return &RULES[i];
        }
    }
    return &unknown;
}

gs_json *gs_rule_mechanisms(gs_json_doc *doc, uint32_t rules) {
    gs_json *mechanisms = gs_json_array(doc);
    for (size_t i = 0; i < GS_COUNT(RULES); i++) {
        if (rules & RULES[i].rule) {
            gs_json_push(doc, mechanisms, gs_json_string(doc, RULES[i].mechanism));
        }
    }
    return mechanisms;
}

gs_json *gs_rule_cause(gs_json_doc *doc, gs_step_rule rule, const gs_json *site,
                       const char *pattern, gs_json *words, const gs_json *tensors) {
    const rule_row *row = row_of(rule);
    gs_text names = {0}, message = {0};
    gs_text_list(&names, tensors);
    words = words ? words : gs_json_object(doc);
    gs_json_set_string(doc, words, "names", names.data);
    gs_text_free(&names);
    pattern = pattern ? pattern : row->message;
    gs_text_fill(&message, pattern ? pattern : "", words);
    return gs_cause_at(doc, site, row->mechanism, &message);
}

static gs_json *new_fact(gs_json_doc *doc, const char *kind) {
    gs_json *fact = gs_json_object(doc);
    gs_json_set_string(doc, fact, "fact", kind);
    return fact;
}

gs_json *gs_violation(gs_json_doc *doc, gs_step_rule rule, int64_t step, gs_json *cause,
                      const gs_json *tensors) {
    const rule_row *row = row_of(rule);
    gs_json *fact = new_fact(doc, "Violation");
    gs_json_set_integer(doc, fact, "step", step);
    gs_json_set(doc, fact, "cause", cause);
    gs_json_set_string(doc, fact, "against", row->against);
    gs_json_set_string(doc, fact, "note", row->note);
    gs_json_set_string(doc, fact, "verdict", "warn");
    gs_json *labels = gs_json_set(doc, fact, "tensors", gs_json_array(doc));
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        gs_json *label = gs_json_push(doc, labels, gs_json_object(doc));
        gs_json_set_string(doc, label, "name", gs_json_key_at(tensors, i));
        gs_json_set_string(doc, label, "kind", row->kind ? row->kind : "gradient");
        gs_json_set_bool(doc, label, "internal", true); /* It is listed only if it is wrong. */
        gs_json_set(doc, label, "dtype", gs_json_copy(doc, gs_json_at(gs_json_at(tensors, i), 0)));
        gs_json_set(doc, label, "shape", gs_json_copy(doc, gs_json_at(gs_json_at(tensors, i), 1)));
    }
    return fact;
}

void gs_violation_measure(gs_json_doc *doc, gs_json *violation, size_t tensor, double norm,
                          double reference_norm, double distance) {
    gs_json *label = gs_json_at(gs_json_get(violation, "tensors"), tensor);
    gs_json_set_number(doc, label, "norm", norm);
    gs_json_set_number(doc, label, "reference_norm", reference_norm);
    gs_json_set_number(doc, label, "distance", distance);
}

void gs_add_undecided(gs_json_doc *doc, gs_json *facts, const char *reason) {
    gs_json_set_string(doc, gs_json_push(doc, facts, new_fact(doc, "Undecided")), "reason", reason);
}

void gs_add_note(gs_json_doc *doc, gs_json *facts, const char *text, bool blocks_pass) {
    gs_json *fact = gs_json_push(doc, facts, new_fact(doc, "Note"));
    gs_json_set_string(doc, fact, "text", text);
    gs_json_set_bool(doc, fact, "blocks_pass", blocks_pass);
}

char *gs_violation_json(gs_step_rule rule, int64_t step, const char *site, const char *tensors,
                        const char *words, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *named = gs_json_argument(doc, tensors);
    gs_json *cause = gs_rule_cause(doc, rule, gs_json_argument(doc, site), NULL,
                                   gs_json_argument(doc, words), named);
    return gs_json_result(doc, gs_violation(doc, rule, step, cause, named), error);
}
