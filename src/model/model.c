#include "model/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct model {
    const gs_model_problem *problem;
    int policy;
    int64_t pixels; /* in one channel */
    int64_t row;    /* logits of one image */
    int64_t taps;   /* weights of one output channel */
    /* Working memory, for one image at a time. */
    double *input, *weight, *patch, *unrounded, *rounded, *gradient;
} model;

float gs_model_bfloat16(float value) {
    if (isnan(value)) {
        return value;
    }
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + 0x7FFFU + ((bits >> 16U) & 1U)) & 0xFFFF0000U;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

const char *gs_model_policy_name(int policy) {
    static const char *const names[GS_MODEL_POLICIES] = {
        "all unrounded",
        "maximum rounded",
        "log-sum rounded",
        "maximum and log-sum rounded",
        "backward rounded",
        "maximum and backward rounded",
        "log-sum and backward rounded",
        "all rounded",
    };
    return policy >= 0 && policy < GS_MODEL_POLICIES ? names[policy] : NULL;
}

/* What is left of a value once it is stored. */
static double stored(const model *m, double value) {
    return m->policy == GS_MODEL_EXACT ? value : gs_model_bfloat16((float)value);
}

/* Gathers the inputs under the kernel at one pixel, with zeros beyond the edge. */
static void gather_patch(const model *m, int64_t pixel) {
    const gs_model_problem *p = m->problem;
    int64_t top = pixel / p->width - p->kernel / 2;
    int64_t left = pixel % p->width - p->kernel / 2;
    double *tap = m->patch;
    for (int64_t channel = 0; channel < p->in_channels; channel++) {
        for (int64_t y = top; y < top + p->kernel; y++) {
            for (int64_t x = left; x < left + p->kernel; x++) {
                bool inside = y >= 0 && y < p->height && x >= 0 && x < p->width;
                *tap++ = inside ? m->input[channel * m->pixels + y * p->width + x] : 0;
            }
        }
    }
}

static void convolve(const model *m) {
    for (int64_t pixel = 0; pixel < m->pixels; pixel++) {
        gather_patch(m, pixel);
        for (int64_t channel = 0; channel < m->problem->out_channels; channel++) {
            double sum = 0;
            for (int64_t tap = 0; tap < m->taps; tap++) {
                sum += m->weight[channel * m->taps + tap] * m->patch[tap];
            }
            double logit = stored(m, sum) + stored(m, m->problem->bias[channel]);
            int64_t at = channel * m->pixels + pixel;
            m->unrounded[at] = m->policy == GS_MODEL_EXACT ? logit : (float)logit;
            m->rounded[at] = stored(m, logit);
        }
    }
}

static const double *logits_seen_by(const model *m, int consumer) {
    return (m->policy & consumer) ? m->rounded : m->unrounded;
}

static double maximum_of(const double *logits, int64_t count) {
    double maximum = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        maximum = fmax(maximum, logits[i]);
    }
    return maximum;
}

/* Fills in the gradient of one image's logits, and returns its share of the loss. */
static double log_softmax_and_backward(const model *m, int64_t target) {
    double saved_maximum = maximum_of(logits_seen_by(m, GS_MODEL_ROUNDED_MAXIMUM), m->row);

    const double *forward = logits_seen_by(m, GS_MODEL_ROUNDED_LOG_SUM);
    double shift = maximum_of(forward, m->row);
    double sum = 0;
    for (int64_t i = 0; i < m->row; i++) {
        sum += exp(forward[i] - shift);
    }
    double saved_log_sum = log(sum);

    const double *backward = logits_seen_by(m, GS_MODEL_ROUNDED_BACKWARD);
    double batch = (double)m->problem->batch;
    for (int64_t i = 0; i < m->row; i++) {
        double probability = exp(backward[i] - saved_maximum - saved_log_sum);
        m->gradient[i] = stored(m, (probability - (i == target)) / batch);
    }
    return -(forward[target] - shift - saved_log_sum) / batch;
}

static void add_gradients(const model *m, double *weight_gradient, double *bias_gradient) {
    for (int64_t pixel = 0; pixel < m->pixels; pixel++) {
        gather_patch(m, pixel);
        for (int64_t channel = 0; channel < m->problem->out_channels; channel++) {
            double gradient = m->gradient[channel * m->pixels + pixel];
            bias_gradient[channel] += gradient;
            for (int64_t tap = 0; tap < m->taps; tap++) {
                weight_gradient[channel * m->taps + tap] += gradient * m->patch[tap];
            }
        }
    }
}

static double run_batch(const model *m, double *weight_gradient, double *bias_gradient) {
    const gs_model_problem *p = m->problem;
    int64_t weights = p->out_channels * m->taps;
    int64_t inputs = p->in_channels * m->pixels;
    memset(weight_gradient, 0, (size_t)weights * sizeof(double));
    memset(bias_gradient, 0, (size_t)p->out_channels * sizeof(double));
    for (int64_t i = 0; i < weights; i++) {
        m->weight[i] = stored(m, p->weight[i]);
    }
    double loss = 0;
    for (int64_t image = 0; image < p->batch; image++) {
        for (int64_t i = 0; i < inputs; i++) {
            m->input[i] = stored(m, p->input[image * inputs + i]);
        }
        convolve(m);
        loss += log_softmax_and_backward(m, p->targets[image]);
        add_gradients(m, weight_gradient, bias_gradient);
    }
    for (int64_t i = 0; i < weights; i++) {
        weight_gradient[i] = stored(m, weight_gradient[i]);
    }
    for (int64_t i = 0; i < p->out_channels; i++) {
        bias_gradient[i] = stored(m, bias_gradient[i]);
    }
    return loss;
}

static bool validate(const gs_model_problem *p, int policy, gradsan_error *error) {
    if (policy < 0 || policy > GS_MODEL_EXACT) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "the model has no policy %d", policy);
    }
    if (!p->input || !p->weight || !p->bias || !p->targets) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "one of the model's buffers is missing");
    }
    const int64_t sizes[] = {p->batch, p->in_channels, p->out_channels, p->height,
                             p->width, p->kernel,      p->kernel};
    double work = 1;
    for (size_t i = 0; i < GS_COUNT(sizes); i++) {
        work *= sizes[i] > 0 ? (double)sizes[i] : 0;
    }
    /* The bound also keeps every product of sizes from overflowing. */
    if (work == 0 || work > 1e12 || p->kernel % 2 == 0) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT,
                       "the model needs positive sizes, an odd kernel and at most 1e12 products");
    }
    int64_t row = p->out_channels * p->height * p->width;
    for (int64_t image = 0; image < p->batch; image++) {
        if (p->targets[image] < 0 || p->targets[image] >= row) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT, "target %lld is outside the %lld logits",
                           (long long)p->targets[image], (long long)row);
        }
    }
    return true;
}

bool gs_model_run(const gs_model_problem *problem, int policy, double *loss,
                  double *weight_gradient, double *bias_gradient, gradsan_error *error) {
    if (!validate(problem, policy, error)) {
        return false;
    }
    model m = {.problem = problem, .policy = policy, .pixels = problem->height * problem->width};
    m.row = problem->out_channels * m.pixels;
    m.taps = problem->in_channels * problem->kernel * problem->kernel;
    int64_t inputs = problem->in_channels * m.pixels;
    int64_t weights = problem->out_channels * m.taps;
    m.input = calloc((size_t)(inputs + weights + m.taps + 3 * m.row), sizeof(double));
    if (!m.input) {
        return gs_no_memory(error);
    }
    m.weight = m.input + inputs;
    m.patch = m.weight + weights;
    m.unrounded = m.patch + m.taps;
    m.rounded = m.unrounded + m.row;
    m.gradient = m.rounded + m.row;
    *loss = run_batch(&m, weight_gradient, bias_gradient);
    free(m.input);
    return true;
}
