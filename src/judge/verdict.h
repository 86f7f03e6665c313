/* The rule that turns one tensor's statistics into a verdict. */
#ifndef GS_JUDGE_VERDICT_H
#define GS_JUDGE_VERDICT_H

#include "gradsan.h"

typedef struct gs_evidence {
    gradsan_stats stats; /* the value against its reference */
    /* What legitimate rounding does to the reference: an absolute L2 distance or, for integers and
     * bool, a number of elements. */
    double floor;
    /* The largest root mean square among the tensors computed with this one, or 0. It gives a size
     * to a tensor whose true value is 0. */
    double peer_scale;
    double exact_norm;       /* of the true value, if `has_exact_norm` */
    gradsan_dtype dtype;     /* of the value */
    gradsan_dtype precision; /* the narrowest floating dtype in its computation */
    bool floor_overflows;    /* legitimate rounding makes it NaN or infinite too */
    bool has_exact_norm;
} gs_evidence;

typedef struct gs_judgement {
    gradsan_verdict verdict;
    double error, floor; /* relative L2 distances; for integers and bool, shares of the elements */
    const char *note;    /* a static phrase if the figures alone do not explain the verdict */
    /* Whether the figures rule out an error of 50%, or show that the true value is 0. A tensor can
     * pass without that, if its floor is wide. */
    bool telling;
} gs_judgement;

gs_judgement gs_judge(const gs_evidence *evidence);

/* The error below which a tensor of this precision passes, whatever its floor. */
double gs_least_bar(gradsan_dtype precision);

/* Orders verdicts: pass < inconclusive < warn < fault. */
int gs_verdict_severity(gradsan_verdict verdict);

/* Orders the verdicts of whole reports, where a part that could not vouch must not hide behind
 * another's warning: pass < warn < inconclusive < fault. */
int gs_outcome_severity(gradsan_verdict verdict);

/* The verdict of that name, or -1. */
int gs_verdict_named(const char *name);

#endif
