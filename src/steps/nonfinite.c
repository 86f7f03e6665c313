#include "steps/nonfinite.h"

#include <math.h>

#include "base/array.h"

#define IN_A_STEP "Step {step} turns {names} into {what}"
#define ADVICE                                                                                     \
    "torch.autograd.set_detect_anomaly(True) names the operator, if a gradient is the cause."

static const char BY_GRADIENT[] =
    IN_A_STEP ", since this backward pass gave a gradient that is not finite. Look for the root or "
              "the norm of 0, the logarithm of 0, or 0 times infinity. "
              "torch.autograd.set_detect_anomaly(True) names the operator.";
static const char BY_UPDATE[] =
    IN_A_STEP ", although the gradient is finite. Look at the learning rate, and at an epsilon "
              "that rounds to 0 in half precision.";
static const char BY_EITHER[] = IN_A_STEP ". " ADVICE;
static const char IN_BETWEEN[] =
    "Between steps {since} and {step}, {names} turned into {what}. " ADVICE;

/* A moment is twice the step, plus 1 after its update. */
typedef struct weight {
    const gs_json *tensors;
    int64_t finite_at; /* the latest such moment, or -1 */
    int64_t turned_in; /* which reading, or 0 */
} weight;

struct gs_weights {
    gs_json_doc *doc;
    weight *all;
    size_t count, capacity;
    gs_json *cause; /* of the first NaN, from which the others follow */
    /* Of the latest reading. */
    int64_t readings, moment, finite_at;
    gs_json *turned;
    bool has_nan;
};

gs_weights *gs_weights_new(void) {
    gs_weights *weights = calloc(1, sizeof *weights);
    if (weights && !(weights->doc = gs_json_doc_new())) {
        free(weights);
        return NULL;
    }
    return weights;
}

void gs_weights_free(gs_weights *weights) {
    if (weights) {
        gs_json_doc_free(weights->doc);
        free(weights->all);
        free(weights);
    }
}

int32_t gs_weights_add(gs_weights *weights, const char *tensors, gradsan_error *error) {
    weight *all = gs_reserve(weights->all, &weights->capacity, weights->count + 1, sizeof *all);
    if (!all) {
        gs_no_memory(error);
        return -1;
    }
    weights->all = all;
    all[weights->count] = (weight){gs_json_argument(weights->doc, tensors), -1, 0};
    if (gs_json_count(all[weights->count].tensors) != 1) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "a weight could not be read");
        return -1;
    }
    return (int32_t)weights->count++;
}

static weight *find(const gs_weights *weights, int32_t number) {
    return number >= 0 && (size_t)number < weights->count ? &weights->all[number] : NULL;
}

static void turn(gs_weights *weights, weight *one, double magnitude) {
    one->turned_in = weights->readings;
    weights->turned = weights->turned ? weights->turned : gs_json_object(weights->doc);
    gs_json_set(weights->doc, weights->turned, gs_json_key_at(one->tensors, 0),
                gs_json_at(one->tensors, 0));
    weights->finite_at = one->finite_at > weights->finite_at ? one->finite_at : weights->finite_at;
    weights->has_nan = weights->has_nan || isnan(magnitude);
}

bool gs_weights_read(gs_weights *weights, int64_t step, bool is_after, const int32_t *numbers,
                     const double *magnitudes, size_t count) {
    weights->readings++;
    weights->moment = 2 * step + is_after;
    weights->finite_at = -1;
    weights->turned = NULL;
    weights->has_nan = false;
    for (size_t i = 0; i < count; i++) {
        weight *one = find(weights, numbers[i]);
        if (!one || one->turned_in) {
            continue;
        }
        /* Between steps, a script may set a weight to infinity to mask something. */
        bool in_this_step = is_after && one->finite_at == 2 * step;
        if (isfinite(magnitudes[i])) {
            one->finite_at = weights->moment;
        } else if (in_this_step || (one->finite_at >= 0 && isnan(magnitudes[i]))) {
            turn(weights, one, magnitudes[i]);
        }
    }
    return weights->finite_at >= 0;
}

bool gs_weights_has_turned(const gs_weights *weights, int32_t number) {
    const weight *one = find(weights, number);
    return one && one->turned_in && one->turned_in == weights->readings;
}

char *gs_weights_violation(gs_weights *weights, int64_t known, int64_t finite,
                           const char *pass_site, const char *update_site, gradsan_error *error) {
    gs_json_doc *doc = weights->doc;
    /* The first and the last update that may have done it. */
    int64_t first = (weights->finite_at + 1) / 2, last = (weights->moment + 1) / 2 - 1;
    if (!weights->cause) {
        const char *message = first < last      ? IN_BETWEEN
                              : !known          ? BY_EITHER
                              : finite == known ? BY_UPDATE
                                                : BY_GRADIENT;
        const gs_json *site = gs_json_argument(doc, pass_site);
        if (message == BY_UPDATE || !gs_json_count(site)) {
            site = gs_json_argument(doc, update_site);
        }
        gs_json *words = gs_json_object(doc);
        gs_json_set_integer(doc, words, "since", first);
        gs_json_set_integer(doc, words, "step", last);
        gs_json_set_string(doc, words, "what", weights->has_nan ? "NaN" : "infinity");
        weights->cause =
            gs_rule_cause(doc, GS_RULE_NON_FINITE, site, message, words, weights->turned);
    }
    gs_json *fact =
        gs_violation(doc, GS_RULE_NON_FINITE, last < 0 ? 0 : last, weights->cause, weights->turned);
    gs_json_set_string(doc, fact, "note",
                       weights->has_nan ? "it became NaN" : "it became infinity");
    gs_json_set_string(doc, fact, "verdict", "fault");
    return gs_json_dump(doc, fact, error);
}
