#include "experiment/sides/judge.h"

#include "experiment/sides/draws.h"
#include "experiment/sides/match.h"
#include "experiment/sides/trends.h"
#include "report/query.h"
#include "tensor/dtype.h"

/* Weights with equal keys that are further apart than this were rounded on one side. */
#define SAME_WEIGHTS 1e-5
#define SAME_DIRECTION 1e-4
typedef struct judge {
    gs_experiment *experiment;
    gs_judged_sides *result;
    gs_floor_source_of *floor_run;
    void *context;
    const gs_floor *floors[2][GS_KINDS]; /* by whether the move is wide; NULL if there is no run */
    bool has_asked[2];
} judge;

bool gs_start_otherwise(const gs_matching *matching) {
    bool otherwise =
        !matching->count || (matching->unmatched[0].count && matching->unmatched[1].count);
    for (size_t i = 0; i < matching->count; i++) {
        const gs_members *sides = matching->matches[i]->sides;
        otherwise |= gs_fingerprint_of(sides[0]).keyed[GS_BUCKET_OF_1] !=
                     gs_fingerprint_of(sides[1]).keyed[GS_BUCKET_OF_1];
    }
    return otherwise;
}

static const gs_sketched_run *run_of(const gs_judged_sides *self, int side) {
    return self->matching.models[side].run;
}

static const gs_floor *floors_of(judge *self, gs_quantity_kind kind, bool wide) {
    if (!self->has_asked[wide]) {
        int side = 0;
        const gs_sketched_run *run =
            self->floor_run(self->context, self->result->precisions[GS_GRADIENT], wide, &side);
        self->has_asked[wide] = true;
        if (run) {
            gs_measure_floors(self->experiment, &self->result->matching, side, run,
                              self->floors[wide]);
        }
    }
    return self->floors[wide][kind];
}

/* ---- The comparer ---- */

/* Whether most gradients differ by no more than their size. Other draws would turn them. */
static bool are_parallel(const gs_judged_sides *result, int64_t step) {
    size_t parallel = 0;
    for (size_t i = 0; i < result->matching.count; i++) {
        const gs_measured *one = &gs_judged_at(result, GS_GRADIENT, step, i)->measured;
        parallel += one->unexplained < SAME_DIRECTION * one->stats.norm &&
                    result->matching.matches[i]->part != GS_PART_TOTAL;
    }
    return 2 * parallel > result->matching.count;
}

/* Of B from A or, with `floors`, of the moved run from its own side. */
static const gs_difference *difference_of(const judge *self, gs_quantity_kind kind,
                                          const gs_floor *floors) {
    const gs_judged_sides *result = self->result;
    gs_json_doc *doc = gs_doc(self->experiment);
    size_t count = result->matching.count;
    int64_t misaligned =
        gs_first_misaligned_step(run_of(result, 0), run_of(result, 1), result->steps);
    gs_event_difference *events =
        gs_allocate(self->experiment, (size_t)result->steps, sizeof *events);
    for (int64_t step = 0; step < result->steps; step++) {
        gs_tensor_difference *tensors = gs_allocate(self->experiment, count, sizeof *tensors);
        for (size_t i = 0; i < count; i++) {
            const gs_measured *cell = &gs_judged_at(result, kind, step, i)->measured;
            const gs_members *sides = result->matching.matches[i]->sides;
            tensors[i] = (gs_tensor_difference){
                .key = gs_json_format(doc, "%zu", i),
                .dtype = gs_coarser(sides[0].at[0]->dtype, sides[1].at[0]->dtype),
                .is_gradient = true,
                .is_measured = cell->is_measured,
                .stats = cell->stats};
            /* An update may be 0, as in a warm-up, so its floor does not say whether a run repeats.
             */
            if (floors) {
                tensors[i].stats = (gradsan_stats){
                    .count = cell->stats.count,
                    .reference_norm = kind == GS_UPDATE
                                          ? INFINITY
                                          : fmax(cell->stats.reference_norm, floors[i].norm),
                    .distance = gs_floor_at(self->result, floors, kind, step, i)};
            }
        }
        events[step] = (gs_event_difference){.process = "",
                                             .source = "",
                                             .name = gs_json_format(doc, "%lld", (long long)step),
                                             .step = step,
                                             .optimizer_step = step,
                                             .is_in_both = true,
                                             .is_aligned = kind == GS_UPDATE || step < misaligned ||
                                                           are_parallel(result, step),
                                             .has_gradients = true,
                                             .count = (int32_t)count,
                                             .tensors = tensors};
    }
    gs_difference *difference = gs_allocate(self->experiment, 1, sizeof *difference);
    *difference = (gs_difference){.events = events, .count = (int32_t)result->steps};
    return difference;
}

/* A ReLU or a router that nearly ties may flip on one side, in a step now and then. In float32 a
 * rounding seldom does that, so a wider move has to show what it can do. */
static bool may_be_a_tie(const judge *self, const gs_floor *floors) {
    const gs_judged_sides *result = self->result;
    double bar = gs_least_bar(result->precisions[GS_GRADIENT]);
    int64_t differing = 0;
    for (int64_t step = 0; step < result->steps; step++) {
        bool differs = false;
        for (size_t i = 0; i < result->matching.count; i++) {
            const gradsan_stats *stats =
                &gs_judged_at(result, GS_GRADIENT, step, i)->measured.stats;
            double floor = gs_floor_at(self->result, floors, GS_GRADIENT, step, i);
            differs |= stats->error > bar && stats->distance > GS_UNCLEAR_FLOORS * floor &&
                       floor < GS_HIDING_ERROR * stats->reference_norm;
        }
        differing += differs;
    }
    return !gs_is_low_precision(result->precisions[GS_GRADIENT]) && differing &&
           2 * differing <= result->steps;
}

static void free_comparer(void *comparer) {
    gs_comparer_free(comparer);
}

static const gs_comparer *compare(judge *self, gs_quantity_kind kind) {
    gs_comparer_plan plan = {.precision = self->result->precisions[kind],
                             .moves = kind == GS_GRADIENT};
    gs_comparer *comparer = gs_defer(self->experiment, free_comparer,
                                     gs_comparer_new(&plan, difference_of(self, kind, NULL)));
    for (gs_run value, reference; gs_comparer_next(comparer, &value, &reference);) {
        const gs_floor *floors = value.kind == GS_RUN_FLOAT64 ? NULL : floors_of(self, kind, false);
        if (floors && value.move) {
            floors = may_be_a_tie(self, floors) ? floors_of(self, kind, true) : NULL;
        }
        gs_comparer_feed(comparer, floors ? difference_of(self, kind, floors) : NULL);
    }
    return comparer;
}

/* A warm-up's first updates may be all rounding, so the largest has to tell. */
static bool must_tell(const gs_judged_sides *result, gs_quantity_kind kind, int64_t step,
                      size_t match) {
    double own = gs_judged_at(result, kind, step, match)->measured.stats.reference_norm;
    bool must = true;
    for (int64_t other = 0; kind == GS_UPDATE && other < result->steps; other++) {
        must &= gs_judged_at(result, kind, other, match)->measured.stats.reference_norm <= own;
    }
    return must;
}

/* An optimizer skips a weight whose gradient is None, and goes on moving one whose gradient is 0.
 * Seeded gradients take the place of both. */
static bool is_skipped_once(const gs_judged_sides *result, int64_t step, size_t match) {
    const gs_judged *gradient = gs_judged_at(result, GS_GRADIENT, step, match);
    const gs_measured *one = &gradient->measured;
    const gs_json *settings = one->steps[0] ? one->steps[0]->settings : NULL;
    return gradient->verdict == GRADSAN_PASS && one->is_absent[0] != one->is_absent[1] &&
           (gs_figure(settings, "weight_decay") > 0 || gs_figure(settings, "momentum") > 0 ||
            gs_figure(settings, "betas[0]") > 0) &&
           gs_first_wrong_step(result, GS_GRADIENT) < 0;
}

static void take_event(const judge *self, gs_quantity_kind kind, int64_t step,
                       const gs_compared_event *event) {
    gs_judged_sides *result = self->result;
    const gs_floor *floors = self->floors[false][kind];
    if (!event->comparison && (!result->gap || step < result->gap_step)) {
        result->gap = event->gap;
        result->gap_step = step;
    }
    for (size_t i = 0; i < result->matching.count; i++) {
        gs_judged *cell = gs_judged_at(result, kind, step, i);
        const gradsan_stats *stats = &cell->measured.stats;
        double size = stats->reference_norm > 0 ? stats->reference_norm : stats->norm;
        cell->error = !cell->measured.is_measured ? NAN : size > 0 ? stats->distance / size : 0;
        cell->floor =
            floors && size > 0 ? gs_floor_at(self->result, floors, kind, step, i) / size : NAN;
        const gs_comparison_row *row = event->comparison ? &event->comparison->tensors[i] : NULL;
        if (!row || !row->compared) {
            continue;
        }
        cell->verdict = row->judgement.verdict;
        cell->error = row->judgement.error;
        cell->floor = floors ? fmax(cell->floor, row->judgement.floor) : NAN;
        bool is_zero = row->judgement.telling && row->judgement.note;
        double smallest = cell->measured.smallest > 0 ? cell->measured.smallest : size;
        if (cell->verdict == GRADSAN_PASS && !is_zero && size > 0 &&
            stats->distance >= GS_HIDING_ERROR * smallest && must_tell(result, kind, step, i)) {
            gs_mark_unclear(result, kind, i, cell->error);
        }
        if (cell->verdict == GRADSAN_PASS && kind == GS_UPDATE &&
            is_skipped_once(result, step, i)) {
            cell->verdict = GRADSAN_WARN;
            cell->quirk = GS_QUIRK_SKIPPED_ONCE;
        }
    }
}

/* ---- The whole ---- */

static bool is_seeded(const gs_piece_step *step) {
    return !step || gs_json_get_bool(step->call, "is_seeded", true);
}

static void measure(gs_experiment *experiment, gs_judged_sides *result, gs_quantity_kind kind) {
    size_t count = result->matching.count;
    result->cells[kind] = gs_allocate(experiment, (size_t)result->steps * count, sizeof(gs_judged));
    for (int64_t step = 0; step < result->steps; step++) {
        bool overflowed =
            run_of(result, 0)->facts[step].overflowed || run_of(result, 1)->facts[step].overflowed;
        for (size_t i = 0; i < count; i++) {
            gs_measured one = gs_measure_match(result->matching.matches[i], kind, step);
            one.is_measured &= kind == GS_UPDATE || step == 0 || !result->matching.edits_differ;
            /* An optimizer that has had real gradients carries their noise into its later steps. */
            one.is_measured &= kind == GS_GRADIENT ? !overflowed
                                                   : step == 0 || (is_seeded(one.steps[0]) &&
                                                                   is_seeded(one.steps[1]));
            *gs_judged_at(result, kind, step, i) = (gs_judged){
                .measured = one, .verdict = GRADSAN_INCONCLUSIVE, .error = NAN, .floor = NAN};
        }
    }
}

static void find_precisions(gs_judged_sides *result) {
    gradsan_dtype of_weights = GRADSAN_FLOAT64;
    gradsan_dtype of_passes =
        gs_coarser(run_of(result, 0)->precision, run_of(result, 1)->precision);
    for (size_t i = 0; i < result->matching.count; i++) {
        const gs_match *match = result->matching.matches[i];
        of_weights = gs_coarser(gs_coarser(of_weights, match->sides[0].at[0]->dtype),
                                match->sides[1].at[0]->dtype);
        of_passes = gs_measure_weights(match) > SAME_WEIGHTS ? GRADSAN_BFLOAT16 : of_passes;
    }
    result->precisions[GS_GRADIENT] = gs_coarser(of_passes, of_weights);
    result->precisions[GS_UPDATE] = of_weights;
}

gs_judged_sides gs_judge_sides(gs_experiment *experiment, const gs_sketched_run *a,
                               const gs_sketched_run *b, gs_floor_source_of *floor_run,
                               void *context) {
    gs_judged_sides result = {.matching = gs_match_runs(experiment, a, b),
                              .steps = a->steps < b->steps ? a->steps : b->steps};
    result.steps = result.matching.moved_zeros_differ && result.steps ? 1 : result.steps;
    result.steps =
        result.steps < result.matching.rekeyed_at ? result.steps : result.matching.rekeyed_at;
    find_precisions(&result);
    if (!result.steps || gs_start_otherwise(&result.matching)) {
        result.wants_float32 = a->precision != b->precision &&
                               (a->precision == GRADSAN_FLOAT16 || b->precision == GRADSAN_FLOAT16);
        return result;
    }
    judge self = {experiment, &result, floor_run, context, {{NULL}}, {false}};
    const gs_comparer *comparers[GS_KINDS];
    for (int kind = 0; kind < GS_KINDS; kind++) {
        measure(experiment, &result, kind);
        comparers[kind] = compare(&self, kind);
    }
    for (int kind = 0; kind < GS_KINDS; kind++) {
        for (int32_t step = 0; step < result.steps; step++) {
            take_event(&self, kind, step, gs_comparer_event(comparers[kind], step));
        }
    }
    gs_judge_trends(&result, self.floors[false]);
    result.wants_float32 |= gs_is_low_precision(result.precisions[GS_GRADIENT]) &&
                            (result.unclear || result.gap == GS_GAP_UNREPEATABLE);
    return result;
}
