/* The finite differences of one gradient, gathered one by one for judge/slopes.h. */
#ifndef GS_JUDGE_LADDER_H
#define GS_JUDGE_LADDER_H

#include "judge/slopes.h"

typedef struct gs_ladder gs_ladder;

/* The arguments are those of a gs_slopes. NULL if memory ran out. */
gs_ladder *gs_ladder_new(gradsan_dtype dtype, gradsan_dtype precision, double least_floor);
void gs_ladder_free(gs_ladder *ladder);

/* Adds a sample to a rung. One that is not finite counts as infinite. False if there is no such
 * rung, or it is full. */
bool gs_ladder_add(gs_ladder *ladder, int32_t rung, double measured, double claimed,
                   gradsan_error *error);

/* Whether the rung has been taken; and how many have. */
bool gs_ladder_has(const gs_ladder *ladder, int32_t rung);
int32_t gs_ladder_height(const gs_ladder *ladder);

/* As the functions of a gs_slopes. Each rung that has been taken must have as many samples. */
int32_t gs_ladder_next(gs_ladder *ladder);
bool gs_ladder_is_a_multiple(gs_ladder *ladder);
void gs_ladder_offer(gs_ladder *ladder, gs_comparison *comparison, int32_t tensor, int64_t count);

#endif
