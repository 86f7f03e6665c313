#include "experiment/sides/judge.h"

#include "experiment/sides/draws.h"
#include "experiment/sides/match.h"
#include "report/query.h"
#include "tensor/dtype.h"

#define LEAST_FLOOR 1e-6
#define LOST_SHARE 0.5
/* Weights with equal keys that are further apart than this were rounded on one side. */
#define SAME_WEIGHTS 1e-5
/* Healthy pairs stay near one floor. From this many on, a difference that is no finding is unclear.
 */
#define UNCLEAR_FLOORS 1.5
/* Noise of this size could hide an error of 25%, given that a sketch only estimates it. */
#define HIDING_ERROR 0.2
/* Noise hardly changes a norm, so a wrong scale stands out where its distance does not. */
#define LEAST_SCALE 0.02
#define FAULTY_SCALE 0.045
#define SCALE_FLOORS 6.0
#define WIDEST_FOR_SCALE 0.15

/* What a moved run does to one match, over its steps. Distances are absolute. */
typedef struct pooled {
    double widest, distance, norm; /* The last two are root means of squares. */
    double scale;                  /* the same, of the relative change of the norm */
    int64_t samples;
} pooled;

typedef struct judge {
    gs_experiment *experiment;
    gs_judged_sides *result;
    gs_floor_source_of *floor_run;
    void *context;
    const pooled *floors[2][GS_KINDS]; /* by whether the move is wide; NULL if there is no run */
    bool has_asked[2];
} judge;

gs_judged *gs_judged_at(const gs_judged_sides *self, gs_quantity_kind kind, int64_t step,
                        size_t match) {
    return &self->cells[kind][(size_t)step * self->matching.count + match];
}

bool gs_is_wrong(const gs_judged *cell) {
    return cell->verdict == GRADSAN_WARN || cell->verdict == GRADSAN_FAULT;
}

int64_t gs_first_wrong_step(const gs_judged_sides *self, gs_quantity_kind kind) {
    for (size_t i = 0; self->cells[kind] && i < (size_t)self->steps * self->matching.count; i++) {
        if (gs_is_wrong(&self->cells[kind][i])) {
            return (int64_t)(i / self->matching.count);
        }
    }
    return -1;
}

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

/* ---- Floors ---- */

static pooled pool(const gs_match *with_rerun, gs_quantity_kind kind, int64_t steps) {
    pooled all = {0};
    for (int64_t step = 1; step < steps; step++) {
        gs_measured one = gs_measure_match(with_rerun, kind, step);
        if (one.steps[0] && one.steps[1] && !one.stats.nan && !one.stats.reference_nan) {
            all.widest = fmax(all.widest, one.stats.distance);
            all.distance = hypot(all.distance, one.stats.distance);
            all.norm = hypot(all.norm, one.stats.reference_norm);
            all.scale =
                hypot(all.scale, one.stats.reference_norm > 0 ? one.stats.norm_ratio - 1 : 0);
            all.samples++;
        }
    }
    double root = sqrt(fmax((double)all.samples, 1));
    return (pooled){all.widest, all.distance / root, all.norm / root, all.scale / root,
                    all.samples};
}

static const pooled *floors_of(judge *self, gs_quantity_kind kind, bool wide) {
    const gs_matching *matching = &self->result->matching;
    int side = 0;
    const gs_sketched_run *run =
        self->has_asked[wide]
            ? NULL
            : self->floor_run(self->context, self->result->precisions[GS_GRADIENT], wide, &side);
    self->has_asked[wide] = true;
    if (run) {
        gs_model rerun = gs_model_of(self->experiment, run);
        int64_t own = run_of(self->result, side)->steps,
                steps = own < run->steps ? own : run->steps;
        pooled *all = gs_allocate(self->experiment, GS_KINDS * matching->count, sizeof *all);
        int64_t samples = 0;
        for (size_t i = 0; i < matching->count; i++) {
            gs_match match;
            if (gs_match_with_rerun(self->experiment, matching->matches[i], side, &rerun, &match)) {
                all[i] = pool(&match, GS_GRADIENT, steps);
                all[matching->count + i] = pool(&match, GS_UPDATE, steps);
                samples += all[i].samples;
            }
        }
        self->floors[wide][GS_GRADIENT] = samples ? all : NULL;
        self->floors[wide][GS_UPDATE] = samples ? all + matching->count : NULL;
    }
    return self->floors[wide][kind];
}

/* As a distance. A step with a larger gradient has more noise. */
static double floor_at(const judge *self, const pooled *floors, gs_quantity_kind kind, int64_t step,
                       size_t match) {
    double norm = gs_judged_at(self->result, kind, step, match)->measured.stats.reference_norm;
    double floor =
        floors[match].widest * fmax(1, floors[match].norm > 0 ? norm / floors[match].norm : 1);
    return fmax(fmax(floor, LEAST_FLOOR * norm),
                kind == GS_UPDATE ? gs_update_rounding(self->result->matching.matches[match], norm)
                                  : 0);
}

/* ---- The comparer ---- */

/* Of B from A or, with `floors`, of the moved run from its own side. */
static const gs_difference *difference_of(const judge *self, gs_quantity_kind kind,
                                          const pooled *floors) {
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
                    .distance = floor_at(self, floors, kind, step, i)};
            }
        }
        events[step] = (gs_event_difference){.process = "",
                                             .source = "",
                                             .name = gs_json_format(doc, "%lld", (long long)step),
                                             .step = step,
                                             .optimizer_step = step,
                                             .is_in_both = true,
                                             .is_aligned = kind == GS_UPDATE || step < misaligned,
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
static bool may_be_a_tie(const judge *self, const pooled *floors) {
    const gs_judged_sides *result = self->result;
    double bar = gs_least_bar(result->precisions[GS_GRADIENT]);
    int64_t differing = 0;
    for (int64_t step = 0; step < result->steps; step++) {
        bool differs = false;
        for (size_t i = 0; i < result->matching.count; i++) {
            const gradsan_stats *stats =
                &gs_judged_at(result, GS_GRADIENT, step, i)->measured.stats;
            double floor = floor_at(self, floors, GS_GRADIENT, step, i);
            differs |= stats->error > bar && stats->distance > UNCLEAR_FLOORS * floor &&
                       floor < HIDING_ERROR * stats->reference_norm;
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
        const pooled *floors = value.kind == GS_RUN_FLOAT64 ? NULL : floors_of(self, kind, false);
        if (floors && value.move) {
            floors = may_be_a_tie(self, floors) ? floors_of(self, kind, true) : NULL;
        }
        gs_comparer_feed(comparer, floors ? difference_of(self, kind, floors) : NULL);
    }
    return comparer;
}

static void mark_unclear(gs_judged_sides *result, gs_quantity_kind kind, size_t match,
                         double error) {
    if (!result->unclear) {
        result->unclear = result->matching.matches[match];
        result->unclear_kind = kind;
        result->unclear_error = error;
    }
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
            gs_figure(settings, "betas[0]") > 0);
}

static void take_event(const judge *self, gs_quantity_kind kind, int64_t step,
                       const gs_compared_event *event) {
    gs_judged_sides *result = self->result;
    const pooled *floors = self->floors[false][kind];
    if (!event->comparison && (!result->gap || step < result->gap_step)) {
        result->gap = event->gap;
        result->gap_step = step;
    }
    for (size_t i = 0; i < result->matching.count; i++) {
        gs_judged *cell = gs_judged_at(result, kind, step, i);
        const gradsan_stats *stats = &cell->measured.stats;
        double size = stats->reference_norm > 0 ? stats->reference_norm : stats->norm;
        cell->error = !cell->measured.is_measured ? NAN : size > 0 ? stats->distance / size : 0;
        cell->floor = floors && size > 0 ? floor_at(self, floors, kind, step, i) / size : NAN;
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
            stats->distance >= HIDING_ERROR * smallest && must_tell(result, kind, step, i)) {
            mark_unclear(result, kind, i, cell->error);
        }
        if (cell->verdict == GRADSAN_PASS && kind == GS_UPDATE &&
            is_skipped_once(result, step, i)) {
            cell->verdict = GRADSAN_WARN;
            cell->quirk = GS_QUIRK_SKIPPED_ONCE;
        }
    }
}

/* ---- Over all steps ---- */

/* Returns whether the gradient's norm is too large, or too small, at every step. */
static bool judge_scale(const judge *self, size_t match, const pooled *floor) {
    double least = INFINITY, most = -INFINITY, mean = 0, count = 0;
    for (int64_t step = 0; step < self->result->steps; step++) {
        const gs_judged *cell = gs_judged_at(self->result, GS_GRADIENT, step, match);
        double change = cell->measured.stats.norm_ratio - 1;
        if (cell->verdict != GRADSAN_INCONCLUSIVE && isfinite(change)) {
            least = fmin(least, change);
            most = fmax(most, change);
            mean += change;
            count++;
        }
    }
    double size = fabs(mean) / count;
    bool stands_out =
        count > 2 && floor->samples > 1 && size >= LEAST_SCALE &&
        (least > size / 2 || most < -size / 2) && size >= SCALE_FLOORS * floor->scale &&
        floor->distance < WIDEST_FOR_SCALE * floor->norm && size >= floor->distance / floor->norm;
    for (int64_t step = 0; stands_out && step < self->result->steps; step++) {
        gs_judged *cell = gs_judged_at(self->result, GS_GRADIENT, step, match);
        if (cell->verdict == GRADSAN_PASS && cell->measured.stats.distance > 0) {
            cell->verdict = size >= FAULTY_SCALE ? GRADSAN_FAULT : GRADSAN_WARN;
        }
    }
    return stands_out;
}

static void judge_over_steps(const judge *self, gs_quantity_kind kind, size_t match) {
    gs_judged_sides *result = self->result;
    const pooled *floor = &self->floors[false][kind][match];
    if (kind == GS_GRADIENT && judge_scale(self, match, floor)) {
        return;
    }
    double distance = 0, norm = 0, count = 0;
    for (int64_t step = 0; step < result->steps; step++) {
        const gs_judged *cell = gs_judged_at(result, kind, step, match);
        if (cell->verdict == GRADSAN_PASS && cell->floor < HIDING_ERROR) {
            distance = hypot(distance, cell->measured.stats.distance);
            norm = hypot(norm, cell->measured.stats.reference_norm);
            count++;
        }
    }
    if (!(distance > gs_least_bar(result->precisions[kind]) * norm)) {
        return;
    }
    bool is_half = gs_is_low_precision(result->precisions[kind]);
    /* A few numbers differ by chance more than many do. */
    const gs_match *one = result->matching.matches[match];
    double numbers = one->part == GS_PART_TOTAL
                         ? 1
                         : fmin(gs_fingerprint_of(one->sides[0]).squares, GS_KEYED_BUCKETS);
    double explained = kind == GS_UPDATE
                           ? fmax(floor->distance, gs_update_rounding(one, norm / sqrt(count)))
                           : floor->distance;
    if (is_half &&
        distance / sqrt(count) >= UNCLEAR_FLOORS * (1 + 2 / sqrt(numbers * count)) * explained) {
        mark_unclear(result, kind, match, distance / norm);
    }
    result->wants_float32 |= is_half && kind == GS_UPDATE;
}

static bool is_rounded_away(const gs_judged_sides *result, size_t match) {
    const gs_members *sides = result->matching.matches[match]->sides;
    double distance = 0, norm = 0;
    for (int64_t step = 0; step < result->steps; step++) {
        const gradsan_stats *stats = &gs_judged_at(result, GS_UPDATE, step, match)->measured.stats;
        distance = hypot(distance, stats->distance);
        norm = hypot(norm, fmax(stats->norm, stats->reference_norm));
    }
    return gs_is_low_precision(sides[0].at[0]->dtype) !=
               gs_is_low_precision(sides[1].at[0]->dtype) &&
           distance > LOST_SHARE * norm;
}

/* Rounding that takes most of the update of most weights is no noise. */
static void judge_narrow_weights(gs_judged_sides *result) {
    double excess = 0;
    for (size_t i = 0; i < result->matching.count; i++) {
        excess += gs_fingerprint_of(result->matching.matches[i]->sides[0]).squares *
                  (is_rounded_away(result, i) ? 1 : -1);
    }
    for (size_t i = 0; excess > 0 && i < result->matching.count; i++) {
        for (int64_t step = 0; step < result->steps && is_rounded_away(result, i); step++) {
            gs_judged *cell = gs_judged_at(result, GS_UPDATE, step, i);
            if (cell->verdict == GRADSAN_PASS && cell->error > LOST_SHARE) {
                cell->verdict = GRADSAN_WARN;
                cell->quirk = GS_QUIRK_ROUNDED_AWAY;
            }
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
            one.is_measured &=
                kind == GS_GRADIENT || step != result->matching.matches[i]->last_step;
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
        for (size_t i = 0; self.floors[false][kind] && i < result.matching.count; i++) {
            judge_over_steps(&self, kind, i);
        }
    }
    judge_narrow_weights(&result);
    result.wants_float32 |= gs_is_low_precision(result.precisions[GS_GRADIENT]) &&
                            (result.unclear || result.gap == GS_GAP_UNREPEATABLE);
    return result;
}
