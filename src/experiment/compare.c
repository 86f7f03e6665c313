#include "experiment/compare.h"

#include "base/array.h"
#include "tensor/dtype.h"

#include <math.h>
#include <string.h>

/* A result that differs by more between two runs of the reference is erratic, as a time is. */
#define ERRATIC_ERROR 1e-3
/* The casts that the user wrote are the reason for the reference's distance from float64 if keeping
 * them brings float64 this many times nearer. */
#define EXPLAINED_BY_CASTS 10

typedef struct sample {
    gs_run value, reference;
    const gs_difference *difference;
} sample;

struct gs_comparer {
    gs_comparer_plan plan;
    const gs_difference *difference;
    gs_compared_event *events;
    int32_t judged;
    sample *samples; /* The last has no difference while it is waited for. */
    size_t count, capacity;
    bool is_waiting, has_no_memory;
};

/* The judging of one event. It starts again whenever a sample that it lacked has come. */
typedef struct judging {
    gs_comparer *comparer;
    const gs_event_difference *event;
    int32_t place;
    const gs_difference *poisoned, *erratic; /* that show what to leave out, or NULL */
} judging;

typedef void evidence(gs_comparison *comparison, int32_t tensor, const gradsan_stats *stats);

static const gs_run REFERENCE = {GS_RUN_REFERENCE, 0, false};
static const gs_difference FAILED = {.has_failed = true};

static bool is_same_run(gs_run a, gs_run b) {
    return a.kind == b.kind && a.move == b.move && a.moves_data == b.moves_data;
}

/* One that has yet to come counts as failed, and all that follows from that is thrown away. */
static const gs_difference *between(const judging *at, gs_run value, gs_run reference) {
    gs_comparer *comparer = at->comparer;
    for (size_t i = 0; !comparer->is_waiting && i < comparer->count; i++) {
        const sample *one = &comparer->samples[i];
        if (is_same_run(one->value, value) && is_same_run(one->reference, reference)) {
            return one->difference;
        }
    }
    sample *grown =
        gs_reserve(comparer->samples, &comparer->capacity, comparer->count + 1, sizeof *grown);
    comparer->samples = grown ? grown : comparer->samples;
    comparer->has_no_memory |= !grown;
    if (grown && !comparer->is_waiting) {
        grown[comparer->count++] = (sample){value, reference, &FAILED};
        comparer->is_waiting = true;
    }
    return &FAILED;
}

static const gs_difference *from_reference(const judging *at, gs_run_kind kind) {
    return between(at, (gs_run){kind, 0, false}, REFERENCE);
}

/* Of the event's tensor at that place, in another difference. NULL if it was not measured. */
static const gradsan_stats *stats_in(const judging *at, const gs_difference *other, int32_t place) {
    const gs_event_difference *event = gs_same_event(other, at->event, at->place);
    const gs_tensor_difference *same = gs_same_tensor(event, at->event->tensors[place].key, place);
    return same && same->is_measured ? &same->stats : NULL;
}

/* ---- What is left out ---- */

/* Whether only results other than gradients differ between the two runs. */
static bool gradients_repeat(const gs_difference *repeat) {
    for (int32_t i = 0; i < repeat->count; i++) {
        for (int32_t j = 0; j < repeat->events[i].count; j++) {
            const gs_tensor_difference *tensor = &repeat->events[i].tensors[j];
            if (tensor->is_gradient && tensor->is_measured && tensor->stats.error > ERRATIC_ERROR) {
                return false;
            }
        }
    }
    return true;
}

static bool is_left_out(const judging *at, const char *key, int32_t place) {
    const gs_difference *const lists[] = {at->poisoned, at->erratic};
    for (size_t list = 0; list < GS_COUNT(lists); list++) {
        for (int32_t i = 0; lists[list] && i < lists[list]->count; i++) {
            const gs_event_difference *event = &lists[list]->events[i];
            bool is_alike = strcmp(event->process, at->event->process) == 0 &&
                            strcmp(event->source, at->event->source) == 0;
            const gs_tensor_difference *same = is_alike ? gs_same_tensor(event, key, place) : NULL;
            if (same && same->is_measured &&
                (list ? same->stats.error > ERRATIC_ERROR : same->stats.nonfinite_mismatches > 0)) {
                return true;
            }
        }
    }
    return false;
}

/* By all the event's tensors together, since one alone may be nothing but noise. */
static bool repeats(const judging *at, const gs_event_difference *event) {
    double distance = 0, norm = 0;
    bool same_kind = event->is_in_both;
    for (int32_t i = 0; i < event->count; i++) {
        const gs_tensor_difference *tensor = &event->tensors[i];
        if (tensor->is_measured && (tensor->is_gradient || !at->erratic) &&
            !(at->poisoned && is_left_out(at, tensor->key, i))) {
            distance = hypot(distance, tensor->stats.distance);
            norm = hypot(norm, tensor->stats.reference_norm);
            same_kind = same_kind && !tensor->stats.nonfinite_mismatches;
        }
        same_kind = same_kind && !tensor->mismatch;
    }
    const gs_comparer_plan *plan = &at->comparer->plan;
    return same_kind &&
           distance <= (plan->drifts ? gs_least_bar(plan->precision) : GS_POWERLESS_FLOOR) * norm;
}

static bool is_aligned(const judging *at, const gs_event_difference *event) {
    (void)at;
    return event->is_aligned;
}

/* Whether it holds for each event of this process, up to the end of this step. */
static bool holds_so_far(const judging *at, const gs_difference *difference,
                         bool (*holds)(const judging *, const gs_event_difference *)) {
    for (int32_t i = 0; i < difference->count; i++) {
        const gs_event_difference *event = &difference->events[i];
        if (event->optimizer_step <= at->event->optimizer_step &&
            strcmp(event->process, at->event->process) == 0 && !holds(at, event)) {
            return false;
        }
    }
    return true;
}

/* ---- Comparisons ---- */

static gs_comparison *empty_comparison(const judging *at) {
    gs_comparison *comparison = gs_comparison_new(at->comparer->plan.precision, GS_FLOOR_MEASURED);
    for (int32_t i = 0; comparison && i < at->event->count; i++) {
        const gs_tensor_difference *tensor = &at->event->tensors[i];
        if (gs_comparison_add(comparison, tensor->dtype, tensor->is_gradient) < 0) {
            gs_comparison_free(comparison);
            comparison = NULL;
        }
    }
    at->comparer->has_no_memory |= !comparison;
    return comparison;
}

static void enter(const judging *at, gs_comparison *comparison, int32_t place) {
    const gs_tensor_difference *tensor = &at->event->tensors[place];
    if (is_left_out(at, tensor->key, place)) {
        return;
    }
    if (tensor->mismatch) {
        gs_comparison_declare(comparison, place, GRADSAN_FAULT, tensor->mismatch);
    } else if (tensor->is_measured) {
        gs_comparison_offer(comparison, place, &tensor->stats);
    }
}

/* With no floor yet. */
static gs_comparison *new_comparison(const judging *at) {
    gs_comparison *comparison = empty_comparison(at);
    for (int32_t i = 0; comparison && i < comparison->count; i++) {
        enter(at, comparison, i);
    }
    return comparison;
}

static gradsan_verdict verdict_of(gs_comparison *comparison) {
    return comparison ? gs_comparison_judge(comparison, NULL) : GRADSAN_INCONCLUSIVE;
}

static bool is_wrong(gs_comparison *comparison) {
    gradsan_verdict verdict = verdict_of(comparison);
    return verdict == GRADSAN_WARN || verdict == GRADSAN_FAULT;
}

/* Returns whether the comparison is wrong with that evidence. */
static bool add(const judging *at, gs_comparison *comparison, evidence *as,
                const gs_difference *other) {
    for (int32_t i = 0; comparison && i < comparison->count; i++) {
        const gradsan_stats *stats =
            comparison->tensors[i].compared ? stats_in(at, other, i) : NULL;
        if (stats) {
            as(comparison, i, stats);
        }
    }
    return is_wrong(comparison);
}

static bool all_agree(gs_comparison *comparison) {
    (void)verdict_of(comparison);
    for (int32_t i = 0; comparison && i < comparison->count; i++) {
        const gs_comparison_row *one = &comparison->tensors[i];
        if (one->compared && !(one->judgement.error < gs_least_bar(comparison->precision))) {
            return false;
        }
    }
    return true;
}

static void replace(gs_comparison **comparison, gs_comparison *other) {
    gs_comparison_free(*comparison);
    *comparison = other;
}

/* ---- Second looks ---- */

static gs_run paired(const judging *at, gs_run_kind kind, int32_t move) {
    /* Float32 data is far likelier to sit on a threshold than to lie within a rounding of one. */
    return (gs_run){kind, move, gs_is_low_precision(at->comparer->plan.precision)};
}

/* The least that a move does is what it does without a flip, and any rounding may do that. */
static void widen_by_least_move(const judging *at, gs_comparison *comparison) {
    for (int32_t i = 0; i < comparison->count; i++) {
        const gradsan_stats *least = NULL;
        for (int32_t move = 1; move <= at->comparer->plan.moves; move++) {
            const gs_difference *moved = between(at, REFERENCE, paired(at, GS_RUN_REFERENCE, move));
            const gradsan_stats *stats = stats_in(at, moved, i);
            least = stats && (!least || stats->distance < least->distance) ? stats : least;
        }
        if (least) {
            gs_comparison_widen(comparison, i, least);
        }
    }
}

/* Whether the comparison, which has no floor yet, is wrong however the inputs of both sides move.
 */
static bool lasts(const judging *at, gs_comparison *comparison, const gs_difference *float64) {
    if (float64->has_failed || !add(at, comparison, gs_comparison_widen, float64)) {
        return false;
    }
    for (int32_t move = 1; move <= at->comparer->plan.moves; move++) {
        gs_run reference = paired(at, GS_RUN_REFERENCE, move);
        const gs_difference *candidate = between(at, paired(at, GS_RUN_CANDIDATE, move), reference);
        const gs_difference *floor = candidate->has_failed
                                         ? &FAILED
                                         : between(at, paired(at, GS_RUN_FLOAT64, move), reference);
        add(at, comparison, gs_comparison_offer, candidate);
        if (floor->has_failed || !add(at, comparison, gs_comparison_widen, floor)) {
            return false;
        }
    }
    widen_by_least_move(at, comparison);
    return is_wrong(comparison);
}

/* A value that nearly ties can flip on one side by chance, so both run from other weights too. If
 * the reference cannot, both run once more as they are. Returns that difference. */
static const gs_difference *confirm(const judging *at, gs_comparison *comparison) {
    gs_run moved = {GS_RUN_REFERENCE, 1, true}, candidate = {GS_RUN_CANDIDATE, 1, true};
    if (between(at, moved, REFERENCE)->has_failed) {
        moved = (gs_run){GS_RUN_REPEAT, 0, false};
        candidate = (gs_run){GS_RUN_CANDIDATE_REPEAT, 0, false};
    }
    const gs_difference *pair = between(at, candidate, moved);
    if (!pair->has_failed) {
        add(at, comparison, gs_comparison_offer, pair);
        add(at, comparison, gs_comparison_widen,
            between(at, candidate, (gs_run){GS_RUN_CANDIDATE, 0, false}));
    }
    return pair;
}

/* Float64 erases a cast that the program means, so it would side with a candidate that skips it. */
static gs_comparison *skipped_casts(const judging *at, const gs_difference *erased) {
    const gs_difference *kept =
        erased->has_failed ? &FAILED : from_reference(at, GS_RUN_KEEPING_CASTS);
    gs_comparison *comparison = empty_comparison(at);
    for (int32_t i = 0; comparison && i < comparison->count; i++) {
        const gradsan_stats *with = stats_in(at, kept, i), *without = stats_in(at, erased, i);
        if (with && without && EXPLAINED_BY_CASTS * with->distance < without->distance) {
            enter(at, comparison, i);
        }
    }
    add(at, comparison, gs_comparison_widen, kept);
    if (verdict_of(comparison) != GRADSAN_FAULT) {
        replace(&comparison, NULL);
    }
    return comparison;
}

static gs_comparison *quirks_of(const judging *at) {
    gs_comparison *comparison = NULL;
    for (int32_t i = 0; i < at->event->count; i++) {
        const gs_tensor_difference *tensor = &at->event->tensors[i];
        if (tensor->quirk && !is_left_out(at, tensor->key, i) &&
            (comparison || (comparison = empty_comparison(at)))) {
            enter(at, comparison, i);
            gs_comparison_declare(comparison, i, GRADSAN_WARN, tensor->quirk);
        }
    }
    (void)verdict_of(comparison);
    return comparison;
}

/* ---- One event ---- */

/* Samples the floor only until it explains the difference. */
static gs_gap look_closer(judging *at, gs_comparison **comparison, const gs_difference *float64) {
    const gs_difference *repeat = from_reference(at, GS_RUN_REPEAT);
    if (repeat->has_failed || (at->poisoned && at->poisoned->has_failed)) {
        return GS_GAP_FAILED;
    }
    if (gradients_repeat(repeat)) {
        at->erratic = repeat;
        replace(comparison, new_comparison(at));
        add(at, *comparison, gs_comparison_widen, float64);
    }
    if (!all_agree(*comparison) && !holds_so_far(at, repeat, repeats)) {
        return GS_GAP_UNREPEATABLE;
    }
    if (!all_agree(*comparison) && !holds_so_far(at, at->comparer->difference, is_aligned)) {
        return GS_GAP_MISALIGNED;
    }
    const gs_difference *floor = repeat;
    for (int32_t move = 1; add(at, *comparison, gs_comparison_widen, floor) && !floor->has_failed &&
                           move <= at->comparer->plan.moves;
         move++) {
        floor = between(at, (gs_run){GS_RUN_REFERENCE, move, true}, REFERENCE);
    }
    if (at->comparer->plan.confirms && is_wrong(*comparison) &&
        !holds_so_far(at, confirm(at, *comparison), is_aligned) && !all_agree(*comparison)) {
        return GS_GAP_MISALIGNED;
    }
    if (verdict_of(*comparison) != GRADSAN_FAULT) {
        gs_comparison *other = new_comparison(at);
        bool is_lasting = other && lasts(at, other, float64);
        replace(is_lasting ? comparison : &other, is_lasting ? other : NULL);
    }
    return GS_GAP_NONE;
}

static void clear(gs_compared_event *event) {
    gs_comparison_free(event->comparison);
    gs_comparison_free(event->casts);
    gs_comparison_free(event->quirks);
    *event = (gs_compared_event){0};
}

static void count_power(gs_compared_event *result) {
    for (int32_t i = 0; i < result->comparison->count; i++) {
        const gs_comparison_row *one = &result->comparison->tensors[i];
        bool counts = one->compared && one->is_gradient;
        result->gradients += counts;
        result->powerless += counts && one->judgement.floor >= GS_POWERLESS_FLOOR;
    }
    result->gap = 2 * result->powerless > result->gradients ? GS_GAP_POWERLESS : GS_GAP_NONE;
}

static void judge(judging *at, gs_compared_event *result) {
    const gs_comparer *comparer = at->comparer;
    if (!at->event->is_in_both) {
        result->gap = GS_GAP_MISSING;
        return;
    }
    at->poisoned = comparer->plan.allocates ? from_reference(at, GS_RUN_POISONED) : NULL;
    const gs_difference *float64 = from_reference(at, GS_RUN_FLOAT64);
    result->comparison = new_comparison(at);
    if (add(at, result->comparison, gs_comparison_widen, float64) ||
        (!all_agree(result->comparison) && !holds_so_far(at, comparer->difference, is_aligned))) {
        result->gap = look_closer(at, &result->comparison, float64);
    }
    if (result->gap || !result->comparison) {
        replace(&result->comparison, NULL);
        return;
    }
    if (!add(at, result->comparison, gs_comparison_know, float64) &&
        comparer->plan.rounds_on_purpose) {
        result->casts = skipped_casts(at, float64);
    }
    result->quirks = quirks_of(at);
    count_power(result);
    /* A floor that is this wide may be no rounding at all. */
    const gs_difference *repeat = result->gap ? from_reference(at, GS_RUN_REPEAT) : NULL;
    if (repeat && !gradients_repeat(repeat) && !holds_so_far(at, repeat, repeats)) {
        clear(result);
        result->gap = GS_GAP_UNREPEATABLE;
    }
}

gs_comparer *gs_comparer_new(const gs_comparer_plan *plan, const gs_difference *difference) {
    gs_comparer *comparer = malloc(sizeof *comparer);
    gs_compared_event *events = calloc((size_t)difference->count + 1, sizeof *events);
    if (!comparer || !events) {
        free(comparer);
        free(events);
        return NULL;
    }
    *comparer = (gs_comparer){.plan = *plan, .difference = difference, .events = events};
    return comparer;
}

void gs_comparer_free(gs_comparer *comparer) {
    for (int32_t i = 0; comparer && i < comparer->judged; i++) {
        clear(&comparer->events[i]);
    }
    if (comparer) {
        free(comparer->events);
        free(comparer->samples);
        free(comparer);
    }
}

bool gs_comparer_next(gs_comparer *comparer, gs_run *value, gs_run *reference) {
    while (!comparer->is_waiting && comparer->judged < comparer->difference->count) {
        gs_compared_event *result = &comparer->events[comparer->judged];
        judging at = {.comparer = comparer,
                      .event = &comparer->difference->events[comparer->judged],
                      .place = comparer->judged};
        judge(&at, result);
        if (comparer->is_waiting || comparer->has_no_memory) {
            clear(result);
            result->gap = comparer->is_waiting ? GS_GAP_NONE : GS_GAP_FAILED;
        }
        comparer->judged += !comparer->is_waiting;
    }
    if (comparer->is_waiting) {
        *value = comparer->samples[comparer->count - 1].value;
        *reference = comparer->samples[comparer->count - 1].reference;
    }
    return comparer->is_waiting;
}

void gs_comparer_feed(gs_comparer *comparer, const gs_difference *difference) {
    if (comparer->is_waiting) {
        comparer->samples[comparer->count - 1].difference = difference ? difference : &FAILED;
        comparer->is_waiting = false;
    }
}

const gs_compared_event *gs_comparer_event(const gs_comparer *comparer, int32_t place) {
    return &comparer->events[place];
}
