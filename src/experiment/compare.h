/* The comparer: judges the steps of a candidate run against those of a reference run.
 *
 * The `eager` check, stale caches, `--same-as` and `compare` all use it, for a case as for a
 * script. The caller drives, as with a search: while gs_comparer_next names two runs, it makes them
 * and gives their difference to gs_comparer_feed. A run may cost a compile, so each pair is named
 * once, and only while some step still looks wrong. A caller that cannot make a run says that it
 * has failed.
 *
 * The floor of a step is sampled, in turn, by:
 *
 *   1. the reference in float64
 *   2. the reference once more. If that gives other gradients, the steps from there on cannot be
 * compared
 *   3. the reference from inputs that are moved by a rounding. One distance can be small by luck: a
 *      ReLU, a maximum or a router that nearly ties may flip in the candidate alone. Moving the
 *      inputs flips it in some run of the reference too
 *
 * A move may also flip a tie that no rounding would, and then excuse an unrelated fault. So where
 * only a move excuses a difference, both sides run from the same moved inputs. A difference that a
 * tie caused goes away in some run, and a fault stays in all. That takes float64 as its floor. */
#ifndef GS_EXPERIMENT_COMPARE_H
#define GS_EXPERIMENT_COMPARE_H

#include "judge/comparison.h"
#include "record/difference.h"

/* With a floor this wide, even a gradient of the wrong sign is no fault. */
#define GS_POWERLESS_FLOOR 0.2

typedef enum gs_run_kind {
    GS_RUN_REFERENCE,
    GS_RUN_CANDIDATE,
    GS_RUN_REPEAT, /* the reference once more */
    GS_RUN_CANDIDATE_REPEAT,
    GS_RUN_FLOAT64,       /* the reference in float64 */
    GS_RUN_KEEPING_CASTS, /* the same, except that the casts which the program spells out round */
    GS_RUN_POISONED       /* the reference, with NaN in memory that nothing has filled */
} gs_run_kind;

typedef struct gs_run {
    gs_run_kind kind;
    int32_t move;    /* if not 0, the weights move by a rounding, in a way of this number's own */
    bool moves_data; /* too, where the caller can tell what that is */
} gs_run;

typedef struct gs_comparer_plan {
    gradsan_dtype precision;
    int32_t moves;          /* how many moved runs sample the floor */
    bool confirms;          /* A difference must also show with both sides' weights moved. */
    bool allocates;         /* A result may hold memory that nothing has filled. */
    bool rounds_on_purpose; /* so a skipped cast is looked for */
    /* An optimizer makes each step build on the last, so rounding grows. A difference between two
     * runs of the reference then makes the later steps meaningless, however small it is. */
    bool drifts;
    bool needs_power; /* A floor that would hide any error rules out a pass. */
} gs_comparer_plan;

/* Why an event was not compared, in the order of what tells most. */
typedef enum gs_gap {
    GS_GAP_NONE,
    GS_GAP_UNREPEATABLE,
    GS_GAP_MISALIGNED,
    GS_GAP_MISSING,
    GS_GAP_POWERLESS, /* It was, but most of its gradients have a powerless floor. */
    GS_GAP_FAILED     /* It looks wrong, and the reference cannot be run again. */
} gs_gap;

/* Each comparison has all the event's tensors, in their order. One that was left out has no
 * evidence. */
typedef struct gs_compared_event {
    gs_gap gap;
    gs_comparison *comparison; /* NULL unless the gap is NONE or POWERLESS */
    gs_comparison *casts;      /* NULL unless the candidate skips a cast that matters */
    gs_comparison *quirks;     /* NULL unless a tensor has one */
    int32_t gradients, powerless;
} gs_compared_event;

typedef struct gs_comparer gs_comparer;

/* `difference` is the candidate's from the reference. It and all others are borrowed for the
 * comparer's life. NULL if memory ran out. */
gs_comparer *gs_comparer_new(const gs_comparer_plan *plan, const gs_difference *difference);
void gs_comparer_free(gs_comparer *comparer);

/* False once all is judged. */
bool gs_comparer_next(gs_comparer *comparer, gs_run *value, gs_run *reference);
/* NULL stands for one that has failed. */
void gs_comparer_feed(gs_comparer *comparer, const gs_difference *difference);

/* By the event's place in the first difference. It belongs to the comparer. */
const gs_compared_event *gs_comparer_event(const gs_comparer *comparer, int32_t place);

#endif
