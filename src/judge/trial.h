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
    bool compared;            /* it has a reference, or was declared wrong without one */
    gradsan_verdict declared; /* GRADSAN_PASS if nothing was */
    char note[120];
} gs_defendant;

/* Where a trial's floors come from, which says what they leave out. */
typedef enum gs_floor_source {
    GS_FLOOR_MEASURED,  /* from real runs */
    GS_FLOOR_SIMULATED, /* from rounding each operator's exact result, but nothing inside a kernel
                         */
    GS_FLOOR_OF_FLOAT64 /* both sides ran in float64 from tangents near 1; no floor is sampled */
} gs_floor_source;

typedef struct gs_trial {
    gs_defendant *tensors;
    int32_t count;
    gradsan_dtype precision;
    gs_floor_source floor_source;
} gs_trial;

/* NULL if memory ran out. */
gs_trial *gs_trial_new(gradsan_dtype precision, gs_floor_source floor_source);
void gs_trial_free(gs_trial *trial);

/* The index of a new tensor, or -1 if memory ran out or the dtype is unknown. */
int32_t gs_trial_add(gs_trial *trial, gradsan_dtype dtype, bool is_gradient);

/* The tensor against one more reference. */
void gs_trial_offer(gs_trial *trial, int32_t tensor, const gradsan_stats *stats);

/* One more sample of its floor: a legitimately rounded result against the reference. */
void gs_trial_widen(gs_trial *trial, int32_t tensor, const gradsan_stats *stats);

/* Its exact value against a reference that is itself rounded. That can show it to be a true zero.
 */
void gs_trial_know(gs_trial *trial, int32_t tensor, const gradsan_stats *stats);

/* A verdict that needs no figures: a fault such as a missing gradient, which counts as an error of
 * 1, or a warning such as another dtype, which keeps the figures that the tensor has. */
void gs_trial_declare(gs_trial *trial, int32_t tensor, gradsan_verdict verdict, const char *note);

/* Judges every tensor and returns the worst verdict. `verdicts`, which may be NULL, receives each
 * tensor's, or -1 where there is no evidence. */
gradsan_verdict gs_trial_judge(gs_trial *trial, int8_t *verdicts);

/* Whether, as of the last gs_trial_judge, every tensor passed so clearly that it would also pass
 * with no floor, against a reference that has roundings of its own. */
bool gs_trial_is_clear(const gs_trial *trial);

/* Whether, as of the last gs_trial_judge, the tensor was found wrong, or not wrong by half. */
bool gs_trial_tells(const gs_trial *trial, int32_t tensor);

/* Gives a tensor that has passed the relative floor of an earlier trial, to be shown. */
void gs_trial_assume_floor(gs_trial *trial, int32_t tensor, double floor);

/* The tensor's relative error and floor, as of the last gs_trial_judge. */
double gs_trial_error(const gs_trial *trial, int32_t tensor);
double gs_trial_floor(const gs_trial *trial, int32_t tensor);

#endif
