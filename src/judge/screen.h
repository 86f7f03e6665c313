/* The screen of one layer's gradients: a check that copies nothing, and what follows from it.
 *
 * The backward graph is replayed before the compiled code runs, and each reference is kept only as
 * a projection. That can pass a gradient, but it has no second opinions, so it never calls one a
 * fault. A gradient that looks wrong gets a closer look on the next calls: first with a new floor,
 * and then with copies, for the exact check. The screen's bars lie below those of a verdict by more
 * than a projection can err.
 *
 * An error may be gone by the next call. If it was far off, that is a warning. If lesser ones keep
 * coming and going, the next looks take copies at once, so that the exact check gets to see one. */
#ifndef GS_JUDGE_SCREEN_H
#define GS_JUDGE_SCREEN_H

#include "judge/comparison.h"

typedef struct gs_screen gs_screen;

/* What a call's screen takes. */
typedef enum gs_look {
    GS_LOOK_QUICK,  /* one replay, which rounds as eager mode does; the floors are remembered */
    GS_LOOK_FLOORS, /* a second, precise replay. It is the reference, and the first gives the floor
                     */
    GS_LOOK_COPIES  /* a quick look, and copies of what the compiled code gets */
} gs_look;

/* What to do with a gradient. */
typedef enum gs_sifting {
    GS_SIFT_ENTER,   /* its figures say nothing new against it */
    GS_SIFT_IGNORE,  /* they say more than the exact check has, from about the same figures */
    GS_SIFT_DOUBT,   /* it needs a closer look, but rounding may well explain it */
    GS_SIFT_WAIT,    /* it needs a closer look, and there is no pass until then */
    GS_SIFT_CONFIRM, /* give it the exact check now, and then call gs_screen_confirm */
    GS_SIFT_WARN /* it was far off once, and not since. Its row now has the figures of that call */
} gs_sifting;

/* For `count` gradients. Overflow is routine in a graph that `may_overflow`. NULL if memory ran
 * out.
 */
gs_screen *gs_screen_new(int32_t count, bool may_overflow);
void gs_screen_free(gs_screen *screen);

/* For the next call. */
gs_look gs_screen_look(const gs_screen *screen);

/* Whether a gradient is waiting for a closer look, so that the very next call should be screened.
 */
bool gs_screen_is_waiting(const gs_screen *screen);

/* Takes the result of that look: a comparison with a row for each gradient, which it gives the
 * remembered floors. Fills in a gs_sifting for each. The exact check is slow, so it gets the worst
 * few first, unless it `is_quick`. */
void gs_screen_sift(gs_screen *screen, gs_comparison *comparison, bool is_quick, int8_t *siftings);

/* Before gs_screen_sift: the gradient at `index` is this far from the reference that it has had so
 * far, and much nearer to one that rounds in another consistent way. */
void gs_screen_excuse(gs_screen *screen, int32_t index, double error);

/* The exact check's verdict on a gradient, and its relative floor. */
void gs_screen_confirm(gs_screen *screen, int32_t index, gradsan_verdict verdict, double floor);

#endif
