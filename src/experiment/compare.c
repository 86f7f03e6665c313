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

typedef void evidence(gs_trial *trial, int32_t tensor, const gradsan_stats *stats);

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

/* ---- Trials ---- */

static gs_trial *empty_trial(const judging *at) {
    gs_trial *trial = gs_trial_new(at->comparer->plan.precision, GS_FLOOR_MEASURED);
    for (int32_t i = 0; trial && i < at->event->count; i++) {
        const gs_tensor_difference *tensor = &at->event->tensors[i];
        if (gs_trial_add(trial, tensor->dtype, tensor->is_gradient) < 0) {
            gs_trial_free(trial);
            trial = NULL;
        }
    }
    at->comparer->has_no_memory |= !trial;
    return trial;
}

static void enter(const judging *at, gs_trial *trial, int32_t place) {
    const gs_tensor_difference *tensor = &at->event->tensors[place];
    if (is_left_out(at, tensor->key, place)) {
        return;
    }
    if (tensor->mismatch) {
        gs_trial_declare(trial, place, GRADSAN_FAULT, tensor->mismatch);
    } else if (tensor->is_measured) {
        gs_trial_offer(trial, place, &tensor->stats);
    }
}

/* With no floor yet. */
static gs_trial *new_trial(const judging *at) {
    gs_trial *trial = empty_trial(at);
    for (int32_t i = 0; trial && i < trial->count; i++) {
        enter(at, trial, i);
    }
    return trial;
}

static gradsan_verdict verdict_of(gs_trial *trial) {
    return trial ? gs_trial_judge(trial, NULL) : GRADSAN_INCONCLUSIVE;
}

static bool is_wrong(gs_trial *trial) {
    gradsan_verdict verdict = verdict_of(trial);
    return verdict == GRADSAN_WARN || verdict == GRADSAN_FAULT;
}

/* Returns whether the trial is wrong with that evidence. */
static bool add(const judging *at, gs_trial *trial, evidence *as, const gs_difference *other) {
    for (int32_t i = 0; trial && i < trial->count; i++) {
        const gradsan_stats *stats = trial->tensors[i].compared ? stats_in(at, other, i) : NULL;
        if (stats) {
            as(trial, i, stats);
        }
    }
    return is_wrong(trial);
}

static bool all_agree(gs_trial *trial) {
    (void)verdict_of(trial);
    for (int32_t i = 0; trial && i < trial->count; i++) {
        const gs_defendant *one = &trial->tensors[i];
        if (one->compared && !(one->judgement.error < gs_least_bar(trial->precision))) {
            return false;
        }
    }
    return true;
}

static void replace(gs_trial **trial, gs_trial *other) {
    gs_trial_free(*trial);
    *trial = other;
}

/* ---- Second looks ---- */

static gs_run paired(const judging *at, gs_run_kind kind, int32_t move) {
    /* Float32 data is far likelier to sit on a threshold than to lie within a rounding of one. */
    return (gs_run){kind, move, gs_is_low_precision(at->comparer->plan.precision)};
}

/* The least that a move does is what it does without a flip, and any rounding may do that. */
static void widen_by_least_move(const judging *at, gs_trial *trial) {
    for (int32_t i = 0; i < trial->count; i++) {
        const gradsan_stats *least = NULL;
        for (int32_t move = 1; move <= at->comparer->plan.moves; move++) {
            const gs_difference *moved = between(at, REFERENCE, paired(at, GS_RUN_REFERENCE, move));
            const gradsan_stats *stats = stats_in(at, moved, i);
            least = stats && (!least || stats->distance < least->distance) ? stats : least;
        }
        if (least) {
            gs_trial_widen(trial, i, least);
        }
    }
}

/* Whether the trial, which has no floor yet, is wrong however the inputs of both sides move. */
static bool lasts(const judging *at, gs_trial *trial, const gs_difference *float64) {
    if (float64->has_failed || !add(at, trial, gs_trial_widen, float64)) {
        return false;
    }
    for (int32_t move = 1; move <= at->comparer->plan.moves; move++) {
        gs_run reference = paired(at, GS_RUN_REFERENCE, move);
        const gs_difference *candidate = between(at, paired(at, GS_RUN_CANDIDATE, move), reference);
        const gs_difference *floor = candidate->has_failed
                                         ? &FAILED
                                         : between(at, paired(at, GS_RUN_FLOAT64, move), reference);
        add(at, trial, gs_trial_offer, candidate);
        if (floor->has_failed || !add(at, trial, gs_trial_widen, floor)) {
            return false;
        }
    }
    widen_by_least_move(at, trial);
    return is_wrong(trial);
}

/* A value that nearly ties can flip on one side by chance, so both run from other weights too. If
 * the reference cannot, both run once more as they are. Returns that difference. */
static const gs_difference *confirm(const judging *at, gs_trial *trial) {
    gs_run moved = {GS_RUN_REFERENCE, 1, true}, candidate = {GS_RUN_CANDIDATE, 1, true};
    if (between(at, moved, REFERENCE)->has_failed) {
        moved = (gs_run){GS_RUN_REPEAT, 0, false};
        candidate = (gs_run){GS_RUN_CANDIDATE_REPEAT, 0, false};
    }
    const gs_difference *pair = between(at, candidate, moved);
    if (!pair->has_failed) {
        add(at, trial, gs_trial_offer, pair);
        add(at, trial, gs_trial_widen,
            between(at, candidate, (gs_run){GS_RUN_CANDIDATE, 0, false}));
    }
    return pair;
}

/* Float64 erases a cast that the program means, so it would side with a candidate that skips it. */
static gs_trial *skipped_casts(const judging *at, const gs_difference *erased) {
    const gs_difference *kept =
        erased->has_failed ? &FAILED : from_reference(at, GS_RUN_KEEPING_CASTS);
    gs_trial *trial = empty_trial(at);
    for (int32_t i = 0; trial && i < trial->count; i++) {
        const gradsan_stats *with = stats_in(at, kept, i), *without = stats_in(at, erased, i);
        if (with && without && EXPLAINED_BY_CASTS * with->distance < without->distance) {
            enter(at, trial, i);
        }
    }
    add(at, trial, gs_trial_widen, kept);
    if (verdict_of(trial) != GRADSAN_FAULT) {
        replace(&trial, NULL);
    }
    return trial;
}

static gs_trial *quirks_of(const judging *at) {
    gs_trial *trial = NULL;
    for (int32_t i = 0; i < at->event->count; i++) {
        const gs_tensor_difference *tensor = &at->event->tensors[i];
        if (tensor->quirk && !is_left_out(at, tensor->key, i) &&
            (trial || (trial = empty_trial(at)))) {
            enter(at, trial, i);
            gs_trial_declare(trial, i, GRADSAN_WARN, tensor->quirk);
        }
    }
    (void)verdict_of(trial);
    return trial;
}

/* ---- One event ---- */

/* Samples the floor only until it explains the difference. */
static gs_gap look_closer(judging *at, gs_trial **trial, const gs_difference *float64) {
    const gs_difference *repeat = from_reference(at, GS_RUN_REPEAT);
    if (repeat->has_failed || (at->poisoned && at->poisoned->has_failed)) {
        return GS_GAP_FAILED;
    }
    if (gradients_repeat(repeat)) {
        at->erratic = repeat;
        replace(trial, new_trial(at));
        add(at, *trial, gs_trial_widen, float64);
    }
    if (!all_agree(*trial) && !holds_so_far(at, repeat, repeats)) {
        return GS_GAP_UNREPEATABLE;
    }
    if (!all_agree(*trial) && !holds_so_far(at, at->comparer->difference, is_aligned)) {
        return GS_GAP_MISALIGNED;
    }
    const gs_difference *floor = repeat;
    for (int32_t move = 1; add(at, *trial, gs_trial_widen, floor) && !floor->has_failed &&
                           move <= at->comparer->plan.moves;
         move++) {
        floor = between(at, (gs_run){GS_RUN_REFERENCE, move, true}, REFERENCE);
    }
    if (at->comparer->plan.confirms && is_wrong(*trial) &&
        !holds_so_far(at, confirm(at, *trial), is_aligned) && !all_agree(*trial)) {
        return GS_GAP_MISALIGNED;
    }
    if (verdict_of(*trial) != GRADSAN_FAULT) {
        gs_trial *other = new_trial(at);
        bool is_lasting = other && lasts(at, other, float64);
        replace(is_lasting ? trial : &other, is_lasting ? other : NULL);
    }
    return GS_GAP_NONE;
}

static void clear(gs_compared_event *event) {
    gs_trial_free(event->trial);
    gs_trial_free(event->casts);
    gs_trial_free(event->quirks);
    *event = (gs_compared_event){0};
}

static void count_power(gs_compared_event *result) {
    for (int32_t i = 0; i < result->trial->count; i++) {
        const gs_defendant *one = &result->trial->tensors[i];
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
    result->trial = new_trial(at);
    if (add(at, result->trial, gs_trial_widen, float64) ||
        (!all_agree(result->trial) && !holds_so_far(at, comparer->difference, is_aligned))) {
        result->gap = look_closer(at, &result->trial, float64);
    }
    if (result->gap || !result->trial) {
        replace(&result->trial, NULL);
        return;
    }
    if (!add(at, result->trial, gs_trial_know, float64) && comparer->plan.rounds_on_purpose) {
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
