/* An independent model of split rounding, in plain loops that share nothing with the replay.
 *
 * It computes the gradients of this loss under bfloat16 autocast:
 *
 *     logits = conv2d(input, weight, bias, padding=kernel // 2).flatten(1)
 *     loss = -log_softmax(logits.float(), 1)[range(batch), targets].mean()
 *
 * As on a GPU, the input, weight and bias are rounded to bfloat16, and so is the convolution before
 * the bias is added. That sum in float32 is the *unrounded* logits; in bfloat16, the *rounded*
 * ones. Forward saves each row's maximum and its log-sum, log(sum(exp(logits - max(logits)))).
 * Backward takes exp(logits - maximum - log-sum) as the probabilities. Gradients are rounded to
 * bfloat16.
 *
 * A policy says which logits each of those three sees. The log-sum is shifted by the maximum of the
 * logits that it sees itself, as in a one-pass softmax kernel, and that need not be the saved one.
 */
#ifndef GS_MODEL_MODEL_H
#define GS_MODEL_MODEL_H

#include "base/error.h"

/* A policy is any combination of the first three flags. */
enum {
    GS_MODEL_ROUNDED_MAXIMUM = 1,
    GS_MODEL_ROUNDED_LOG_SUM = 2,
    GS_MODEL_ROUNDED_BACKWARD = 4,
    GS_MODEL_EAGER = 7, /* all three, as in eager PyTorch */
    GS_MODEL_POLICIES = 8,
    GS_MODEL_EXACT = 8 /* in place of a policy: nothing is rounded anywhere */
};

/* Buffers are contiguous and borrowed. */
typedef struct gs_model_problem {
    const float *input;     /* batch x in_channels x height x width */
    const float *weight;    /* out_channels x in_channels x kernel x kernel */
    const float *bias;      /* out_channels */
    const int64_t *targets; /* batch positions in a flattened out_channels x height x width map */
    int64_t batch, in_channels, out_channels, height, width;
    int64_t kernel; /* odd */
} gs_model_problem;

/* Writes the loss, and gradients in the shapes of the weight and the bias. */
bool gs_model_run(const gs_model_problem *problem, int policy, double *loss,
                  double *weight_gradient, double *bias_gradient, gradsan_error *error);

/* A static phrase; NULL unless `policy` is one of the eight. */
const char *gs_model_policy_name(int policy);

/* The nearest bfloat16, ties to even. */
float gs_model_bfloat16(float value);

#endif
