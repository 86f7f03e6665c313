/* The evidence on the tensors of one check, as it accumulates.
 *
 * A tensor may be compared with several references, each a consistent way to round, and is judged
 * against the closest. Its floor may be sampled several times, and is the widest sample. */
#ifndef GS_JUDGE_COMPARISON_H
#define GS_JUDGE_COMPARISON_H

#include "judge/verdict.h"

typedef struct gs_comparison_row {
    gs_evidence evidence;
    gs_judgement judgement; /* as of the last gs_comparison_judge */
    bool is_gradient;
    bool compared;            /* it has a reference, or was declared wrong without one */
    gradsan_verdict declared; /* GRADSAN_PASS if nothing was */
    char note[120];
} gs_comparison_row;

/* Where a comparison's floors come from, which says what they leave out. */
typedef enum gs_floor_source {
    GS_FLOOR_MEASURED,  /* from real runs */
    GS_FLOOR_SIMULATED, /* from rounding each operator's exact result, but nothing inside a kernel
                         */
    GS_FLOOR_OF_FLOAT64 /* both sides ran in float64 from tangents near 1; no floor is sampled */
} gs_floor_source;

typedef struct gs_comparison {
    gs_comparison_row *tensors;
    int32_t count;
    gradsan_dtype precision;
    gs_floor_source floor_source;
    double least_scale;
} gs_comparison;

/* NULL if memory ran out. */
gs_comparison *gs_comparison_new(gradsan_dtype precision, gs_floor_source floor_source);
void gs_comparison_free(gs_comparison *comparison);

/* The index of a new tensor, or -1 if memory ran out or the dtype is unknown. */
int32_t gs_comparison_add(gs_comparison *comparison, gradsan_dtype dtype, bool is_gradient);

/* The same for a copy of another comparison's tensor, with its evidence. */
int32_t gs_comparison_copy(gs_comparison *comparison, const gs_comparison *from, int32_t tensor);

/* The largest root mean square among the gradients, beside which one that is truly 0 is judged. */
double gs_comparison_scale(const gs_comparison *comparison);

/* Says that the comparison has only some of the gradients of `whole`, whose scale it takes. */
void gs_comparison_share_scale(gs_comparison *comparison, const gs_comparison *whole);

/* The tensor against one more reference. */
void gs_comparison_offer(gs_comparison *comparison, int32_t tensor, const gradsan_stats *stats);

/* One more sample of its floor: a legitimately rounded result against the reference. */
void gs_comparison_widen(gs_comparison *comparison, int32_t tensor, const gradsan_stats *stats);

/* Its exact value against a reference that is itself rounded. That can show it to be a true zero.
 */
void gs_comparison_know(gs_comparison *comparison, int32_t tensor, const gradsan_stats *stats);

/* A verdict that needs no figures: a fault such as a missing gradient, which counts as an error of
 * 1, or a warning such as another dtype, which keeps the figures that the tensor has. */
void gs_comparison_declare(gs_comparison *comparison, int32_t tensor, gradsan_verdict verdict,
                           const char *note);

/* Judges every tensor and returns the worst verdict. `verdicts`, which may be NULL, receives each
 * tensor's, or -1 where there is no evidence. */
gradsan_verdict gs_comparison_judge(gs_comparison *comparison, int8_t *verdicts);

/* Whether, as of the last gs_comparison_judge, every tensor passed so clearly that it would also
 * pass with no floor, against a reference that has roundings of its own. */
bool gs_comparison_is_clear(const gs_comparison *comparison);

/* Whether, as of the last gs_comparison_judge, the tensor was found wrong, or not wrong by half. */
bool gs_comparison_tells(const gs_comparison *comparison, int32_t tensor);

/* Gives a tensor that has passed the relative floor of an earlier comparison, to be shown. */
void gs_comparison_assume_floor(gs_comparison *comparison, int32_t tensor, double floor);

/* The tensor's relative error and floor, as of the last gs_comparison_judge. */
double gs_comparison_error(const gs_comparison *comparison, int32_t tensor);
double gs_comparison_floor(const gs_comparison *comparison, int32_t tensor);

#endif
