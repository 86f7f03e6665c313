/* At which steps the `operator` and `update` checks look, and what they judge there.
 *
 * Each has items: distinct calls, or weights. The first steps judge all of them. Later rounds come
 * whenever the step has doubled, and every thousand or so steps while the pace can afford that.
 * Such a round takes a slice of the items, those judged longest ago, that costs a few plain steps.
 * An item that costs more by itself waits until the job is past its start, and then has a round to
 * itself. With a fixed period, each round judges all.
 *
 * Times are seconds on any one clock. The rounds are not thread-safe. */
#ifndef GS_OPERATORS_ROUNDS_H
#define GS_OPERATORS_ROUNDS_H

#include "judge/pace.h"

typedef struct gs_rounds gs_rounds;

typedef enum gs_round { GS_ROUND_NONE = 0, GS_ROUND_WHOLE = 1, GS_ROUND_SLICE = 2 } gs_round;

/* An item's place in the queue. Start from zeros. The Python package mirrors this. */
typedef struct gs_turn {
    int64_t ticket; /* The lowest is next. */
    double seconds; /* that judging it takes, which the caller measures */
} gs_turn;

/* `expense` says whose rounds they are, and `every` is the fixed period or 0. Step 0 is under way.
 * NULL if memory ran out. */
gs_rounds *gs_rounds_new(gs_expense expense, int64_t every);
void gs_rounds_free(gs_rounds *rounds);

/* What the step that is about to start is for. Ask once for each. */
gs_round gs_rounds_begin(gs_rounds *rounds, int64_t step, double now, bool pace_can_afford);

/* Plans a slice from the items of the last step that was checked, and reorders `turns`. A round on
 * one of `ranks` processes keeps all waiting, so they share the time and start at different items.
 */
void gs_rounds_choose(gs_rounds *rounds, gs_turn **turns, size_t count, int32_t rank,
                      int32_t ranks);

/* Whether this item may be judged in this step. Ask once for each that the step meets. A slice
 * also admits those that are new, and older ones that its plan did not know of. */
bool gs_rounds_admit(gs_rounds *rounds, gs_turn *turn);

/* Counts work of this step, which `is_fixed` if it is for no one item. Returns the seconds to
 * charge to the pace. The first checks, which last until a step has no work, are not charged. */
double gs_rounds_spend(gs_rounds *rounds, double seconds, bool is_fixed);

/* Whether there is time for work that the check could do without. */
bool gs_rounds_can_afford(const gs_rounds *rounds, bool pace_can_afford);

#endif
