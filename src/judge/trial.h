/* The evidence on the tensors of one check, as it accumulates.
 *
 * A tensor may be compared with several references, each a consistent way to round, and is judged
 * against the closest. Its floor may be sampled several times, and is the widest sample. */
#ifndef GS_JUDGE_TRIAL_H
#define GS_JUDGE_TRIAL_H

#include "judge/verdict.h"

typedef struct gs_defendant {
    gs_evidence evidence;
    gs_judgement judgement; /* as of the last gs_trial_judge */
    bool is_gradient;
    bool compared; /* it has a reference, or was declared wrong without one */
    bool declared;
    char note[120];
} gs_defendant;

typedef struct gs_trial {
    gs_defendant *tensors;
    int32_t count;
    gradsan_dtype precision;
    bool simulated_floor;
} gs_trial;

/* `simulated_floor` says that floors come from rounding each operator's exact result, which leaves
 * out what a float32 kernel loses inside. NULL if memory ran out. */
gs_trial *gs_trial_new(gradsan_dtype precision, bool simulated_floor);
void gs_trial_free(gs_trial *trial);

/* The index of a new tensor, or -1 if memory ran out or the dtype is unknown. */
int32_t gs_trial_add(gs_trial *trial, gradsan_dtype dtype, bool is_gradient);

/* The tensor against one more reference. */
void gs_trial_offer(gs_trial *trial, int32_t tensor, const gradsan_stats *stats);

/* One more sample of its floor: a legitimately rounded result against the reference. */
void gs_trial_widen(gs_trial *trial, int32_t tensor, const gradsan_stats *stats);

/* A fault that needs no figures, such as a missing gradient. */
void gs_trial_declare(gs_trial *trial, int32_t tensor, const char *note);

/* Judges every tensor and returns the worst verdict. `verdicts`, which may be NULL, receives each
 * tensor's, or -1 where there is no evidence. */
gradsan_verdict gs_trial_judge(gs_trial *trial, int8_t *verdicts);

/* The tensor's relative error and floor, as of the last gs_trial_judge. */
double gs_trial_error(const gs_trial *trial, int32_t tensor);
double gs_trial_floor(const gs_trial *trial, int32_t tensor);

#endif
