#include "experiment/gaps.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *reason, *advice;
} GAPS[] = {
    [GS_GAP_UNREPEATABLE] =
        {"the program does not repeat: two runs from the same seeds got different gradients",
         "Seed it from neither the clock nor os.urandom, import torch before you draw a random "
         "number, and try torch.use_deterministic_algorithms(True)."},
    [GS_GAP_MISALIGNED] = {"the two runs drew different random numbers",
                           "Check it with dropout and other random operators turned off."},
    [GS_GAP_MISSING] = {"the two runs did not take the same steps",
                        "Let neither the clock nor chance decide its steps, or stop before that "
                        "one with --steps."},
    [GS_GAP_POWERLESS] = {"rounding alone changes most gradients too much",
                          "Check it in a wider dtype, or from trained weights."},
    [GS_GAP_FAILED] = {"they differ, and the program fails when it is run again",
                       "Look for state that gradsan cannot put back, such as an iterator."}};

typedef struct first_gap {
    gs_gap why;
    long long step;
} first_gap;

static void mark(first_gap *first, gs_gap why, int64_t step) {
    if (!first->why || step < first->step || (step == first->step && why < first->why)) {
        *first = (first_gap){why, step};
    }
}

static gs_gap gap_at(const gs_comparer *comparer, const gs_comparer_plan *plan, int32_t place) {
    gs_gap gap = gs_comparer_event(comparer, place)->gap;
    return gap == GS_GAP_POWERLESS && !plan->needs_power ? GS_GAP_NONE : gap;
}

static bool was_compared(const gs_comparer *comparer, const gs_comparer_plan *plan, int32_t place) {
    return !gap_at(comparer, plan, place) &&
           (gs_comparer_event(comparer, place)->gradients || !plan->needs_power);
}

/* Whether an event of the same optimizer, before the place `end`, was compared. */
static bool is_known(const gs_comparer *comparer, const gs_comparer_plan *plan,
                     const gs_difference *difference, int32_t place, int32_t end) {
    const gs_event_difference *event = &difference->events[place];
    for (int32_t i = 0; i < end; i++) {
        const gs_event_difference *other = &difference->events[i];
        if (was_compared(comparer, plan, i) && strcmp(other->source, event->source) == 0 &&
            strcmp(other->process, event->process) == 0) {
            return true;
        }
    }
    return false;
}

static bool blocks(const gs_comparer *comparer, const gs_comparer_plan *plan,
                   const gs_difference *difference, int32_t place) {
    bool matters = difference->events[place].has_gradients || !plan->needs_power;
    switch (gap_at(comparer, plan, place)) {
    case GS_GAP_FAILED:
        return true;
    case GS_GAP_MISSING:
        return matters;
    case GS_GAP_POWERLESS: /* Ties among fresh weights can widen the floor of the first steps alone.
                            */
        return !is_known(comparer, plan, difference, place, difference->count);
    default:
        return matters && !(plan->drifts && is_known(comparer, plan, difference, place, place));
    }
}

void gs_find_gaps(const gs_comparer *comparer, const gs_comparer_plan *plan,
                  const gs_difference *difference, const char *against, gs_gaps *gaps) {
    first_gap any = {0}, blocking = {0};
    bool has_compared = !plan->needs_power;
    for (int32_t i = 0; i < difference->count; i++) {
        gs_gap gap = gap_at(comparer, plan, i);
        has_compared |= was_compared(comparer, plan, i);
        if (gap) {
            mark(blocks(comparer, plan, difference, i) ? &blocking : &any, gap,
                 difference->events[i].optimizer_step);
        }
    }
    first_gap first = blocking.why ? blocking : any;
    *gaps = (gs_gaps){.blocks_pass = blocking.why || !has_compared,
                      .is_misaligned = first.why == GS_GAP_MISALIGNED};
    char *out = gaps->sentence, until[40] = "";
    size_t size = sizeof gaps->sentence;
    if (blocking.why) {
        (void)snprintf(out, size,
                       "At step %lld, gradients could not be compared with %s, as %s. %s",
                       first.step, against, GAPS[first.why].reason, GAPS[first.why].advice);
    } else if (!has_compared) {
        (void)snprintf(out, size,
                       "Nothing could be compared with %s, as no optimizer or leaf tensor got a "
                       "gradient. Raise --steps, or put the step in a case file and check that.",
                       against);
    } else if (any.why) {
        if (first.step > 0) {
            (void)snprintf(until, sizeof until, " up to step %lld", first.step - 1);
        }
        (void)snprintf(
            out, size,
            "Gradients were compared with %s%s. From step %lld on, not all could be, as %s.",
            against, until, first.step, GAPS[first.why].reason);
    }
}
