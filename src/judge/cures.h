/* Which cure to try next, and which to recommend. */
#ifndef GS_JUDGE_CURES_H
#define GS_JUDGE_CURES_H

#include "base/error.h"

typedef enum gs_cure_outcome {
    GS_CURE_UNTRIED,
    GS_CURE_WORKS,
    GS_CURE_FAILS,
    GS_CURE_UNCLEAR /* it could not be judged, which is no evidence about the fault */
} gs_cure_outcome;

typedef enum gs_effort {
    GS_EFFORT_REQUIRED, /* only the cures that every table has */
    GS_EFFORT_FIRST,    /* the likeliest, until one works that keeps Inductor on */
    GS_EFFORT_SEVERAL,  /* the required ones, and others until there is a choice */
    GS_EFFORT_ALL
} gs_effort;

/* Lists of mechanisms and of stages are words between spaces, and never NULL. */
typedef struct gs_cure {
    const char *mechanisms; /* that it is made for */
    const char *stages;     /* that it changes */
    bool required;
    bool removes_stages; /* so its outcome tells whether the fault lies in them */
    bool keeps_inductor;
    gs_cure_outcome outcome;
    double ratio, low, high; /* its step time and that figure's interval; NaN if not timed */
} gs_cure;

/* What the verdict on a cured program says of the cure. */
gs_cure_outcome gs_outcome_of_cure(gradsan_verdict verdict);

/* The index of the untried cure that is likeliest for findings with these mechanisms and stages, or
 * -1 when it is time to stop. Of equally likely cures the earlier wins. */
int32_t gs_next_cure(const gs_cure *cures, int32_t count, const char *mechanisms,
                     const char *stages, gs_effort effort);

/* The index of the cheapest cure that works, or -1. Cures whose intervals overlap the fastest one's
 * are equally cheap: of those, one that keeps Inductor on wins, and then the earlier. */
int32_t gs_recommend_cure(const gs_cure *cures, int32_t count);

#endif
