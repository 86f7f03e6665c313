/* The rules of the `step` check, on what happens between the backward pass and the update. */
#ifndef GS_JUDGE_STEPS_H
#define GS_JUDGE_STEPS_H

#include "base/error.h"

/* After so many steps, what has not happened yet counts as never happening. */
enum { GS_PATIENCE_STEPS = 2048 };

/* Whether the optimizer step with this number, from 0, is checked. `every` is 0 by default. The
 * ranks of a job agree on that without a word. */
bool gs_step_is_due(int64_t step, int64_t every);

/* Whether checks that have taken `spent` of `elapsed` seconds may go on. */
bool gs_checks_can_afford(double spent, double elapsed);

/* The same for the scans of the weights at other steps, which have also given a device so many
 * bytes to read, without waiting for it. */
bool gs_scans_can_afford(double spent, double device_bytes, double elapsed);

/* Gradients of this `size`, a norm or a largest element, were clipped to `limit` while they carried
 * `scale`. Returns the share of the meant gradient that was left, or 1 if there is no fault:
 * nothing was cut, the step overflowed, or the limit may follow the scale. */
double gs_share_left_by_clipping(double size, double limit, double scale);

/* Whether a parameter that an optimizer holds, and that has never had a gradient, is worth a word.
 */
typedef struct gs_starvation {
    bool is_used;     /* the forward pass calls its module, with gradients on */
    bool is_stray;    /* it belongs to no model that trains */
    bool has_orphans; /* one that may have taken its place gets gradients that reach no optimizer */
} gs_starvation;

typedef enum gs_reach { GS_REACH_IDLE, GS_REACH_CUT_OFF, GS_REACH_STALE } gs_reach;

gs_reach gs_judge_starvation(const gs_starvation *parameter);

#endif
