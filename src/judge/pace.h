/* The time that checks may take in a training run, and which calls of its graphs are checked.
 *
 * A graph that serves several layers counts here as one graph for each. Its first calls always are
 * checked; those of further layers, until they have taken a minute in all.
 *
 * After them, with a fixed period, each step that is a multiple of it is. Otherwise checks come
 * - whenever the step has doubled, and then at every GS_LONGEST_GAP steps, on all ranks at once, if
 *   one check of each graph costs at most about 13 steps. Dearer ones get ten seconds of
 *   doublings;
 * - whenever 1% of the run's time has paid for those, and for one more check of each graph in use;
 * - whenever 0.5% of the time since a graph's last check would pay for one more of each;
 * - for a graph in a hurry, whenever the step has grown by a quarter, within 1.9% of the time.
 *
 * So in a long run, checks of five steps take 1.3% of the time, and no checks more than 3.5%, as
 * long as each costs what the last ones did. Forward passes may add 0.1%, and the work that follows
 * eager code 0.5%, its kernels aside. Times are seconds on any one clock. A pace is not
 * thread-safe. */
#ifndef GS_JUDGE_PACE_H
#define GS_JUDGE_PACE_H

#include "gradsan.h"

/* A prime, so that it fits no period of the job's. */
enum { GS_LONGEST_GAP = 383 };

typedef struct gs_pace gs_pace;

typedef enum gs_due {
    GS_DUE_NOTHING = 0,
    GS_DUE_BOTH_PASSES = 1,
    GS_DUE_BACKWARD = 2, /* Most periodic checks leave out the forward pass, which rarely drifts. */
    GS_DUE_SPARE = 3     /* The same, unless another call's backward pass is checked first. */
} gs_due;

/* What the checks of a graph's backward pass so far have left open. */
typedef enum gs_want {
    /* None could judge every gradient. Each call is a spare, since it is not known which will have
     * a backward pass, for as many checks as a gradient scaler needs to find its scale. */
    GS_WANT_VERDICT = 0,
    /* A gradient has only been 0. A few calls are spares, at growing gaps that fit no period. */
    GS_WANT_NONZERO = 1,
    /* A gradient looks wrong. The next few calls are spares, whose cost is that of the last check.
     */
    GS_WANT_CLOSER_LOOK = 2
} gs_want;

typedef enum gs_work { GS_WORK_FORWARD = 0, GS_WORK_BACKWARD = 1, GS_WORK_ONCE = 2 } gs_work;

/* The work that follows eager code. Each kind has a few free seconds, and then a share of the time.
 */
typedef enum gs_expense {
    GS_EXPENSE_KERNELS,
    GS_EXPENSE_STEPS,
    GS_EXPENSE_SCANS, /* of the weights, at steps that are not checked */
    GS_EXPENSE_OPERATORS,
    GS_EXPENSE_UPDATES
} gs_expense;

/* `every` is the fixed period, or 0 to adapt. A check on one of `ranks` processes keeps all of them
 * waiting, so they share the time and take turns. NULL if memory ran out. */
gs_pace *gs_pace_new(int64_t every, int32_t rank, int32_t ranks, double now);
void gs_pace_free(gs_pace *pace);

/* The `number` of one more graph, or -1 if memory ran out. Other functions ignore unknown numbers.
 * `first_layer` is the number of the graph of which this is a further layer, or else -1. */
int32_t gs_pace_add(gs_pace *pace, int32_t first_layer);

/* What to check in the call that is about to start. Ask once for each call. A graph that does not
 * train has only its first call checked. */
gs_due gs_pace_due(gs_pace *pace, int32_t number, bool trains, int64_t step, double now);

/* Counts the cost of work on the graph's latest check. Only both passes have forward work. */
void gs_pace_spend(gs_pace *pace, int32_t number, gs_work work, double seconds);

/* Asks that the next call be checked too. `checks` counts those of the backward pass so far. */
void gs_pace_want(gs_pace *pace, int32_t number, gs_want want, int64_t checks);

/* Says that a check of the graph was dropped after `seconds`, for lack of time. Whatever else is
 * said above, all its layers are left alone until those seconds are a small share of the time
 * since. */
void gs_pace_drop(gs_pace *pace, int32_t number, double seconds, double now);

/* Says whether the graph's error is growing towards a fault. */
void gs_pace_hurry(gs_pace *pace, int32_t number, bool hurry);

/* Counts the cost of such work, which may also have given a device bytes to read without waiting.
 */
void gs_pace_charge(gs_pace *pace, gs_expense expense, double seconds, double device_bytes);

/* Whether it may go on. With a fixed period, all but the scans do whatever that costs. */
bool gs_pace_can_afford(const gs_pace *pace, gs_expense expense, double now);

/* The share of the time since the first checks that periodic ones took. */
double gs_pace_overhead(const gs_pace *pace);

#endif
