/* Counts a job's steps, and says which are checked. A step is some backward passes and the
 * optimizer steps that follow them. The ranks of a job agree on all this without a word. */
#ifndef GS_STEPS_COUNTER_H
#define GS_STEPS_COUNTER_H

#include "steps/rules.h"

/* Start from `{.every = every, .is_due = true}`. The Python package mirrors this. */
typedef struct gs_step_counter {
    int64_t every;  /* the fixed period, or 0 */
    int64_t steps;  /* that have ended */
    int64_t passes; /* of the step that is under way */
    int64_t all_passes, finished_passes;
    uint32_t rules; /* each gs_step_rule that has had something to look at */
    bool has_optimizer, has_heard_optimizer, has_missed_passes;
    bool is_due, was_due; /* this step, and the one before */
} gs_step_counter;

/* What one optimizer has done. Start from zeros. The Python package mirrors this. */
typedef struct gs_optimizer_history {
    int64_t steps;
    int64_t passes;  /* of the job, until the last of those */
    int64_t repeats; /* how many in a row have had no pass */
} gs_optimizer_history;

/* Whether the schedule has the step with this number, from 0. It has the first few, and then each
 * multiple of `every` or, if that is 0, the powers of 4 up to 1,024 and each multiple of that. */
bool gs_step_is_due(int64_t step, int64_t every);

/* The step that is under way, from 0; and how many have had a backward pass. With no optimizer,
 * each backward pass is a step. */
int64_t gs_steps_current(const gs_step_counter *counter);
int64_t gs_steps_seen(const gs_step_counter *counter);

/* Hears of a backward pass, which `is_inner` if another has started it. Returns whether the step
 * was being checked, and no longer is. */
bool gs_steps_begin_pass(gs_step_counter *counter, bool is_inner, bool can_afford);

/* Hears of an optimizer's step. Returns whether its gradients may be from a pass that nobody heard
 * of, which is so if it has taken more steps than there were passes, the last ones with none. */
bool gs_steps_on_update(gs_step_counter *counter, gs_optimizer_history *history,
                        bool has_gradients);

void gs_steps_end_step(gs_step_counter *counter, bool can_afford);

/* These return an array of facts. The first is for when such gradients prove not to be 0, and the
 * second for the end of a step that `was_due`. */
char *gs_steps_miss_passes(gs_step_counter *counter, gradsan_error *error);
char *gs_steps_checked(const gs_step_counter *counter, gradsan_error *error);
char *gs_steps_conclude(const gs_step_counter *counter, gradsan_error *error);

#endif
