#include "experiment/sides/trends.h"

#include "tensor/dtype.h"

/* Noise hardly changes a norm, so a wrong scale stands out where its distance does not. */
#define LEAST_SCALE 0.02
#define FAULTY_SCALE 0.045
#define SCALE_FLOORS 6.0
#define WIDEST_FOR_SCALE 0.15
#define LOST_SHARE 0.5

/* Returns whether the gradient's norm is too large, or too small, at every step. */
static bool judge_scale(const gs_judged_sides *result, size_t match, const gs_floor *floor) {
    double least = INFINITY, most = -INFINITY, mean = 0, count = 0;
    for (int64_t step = 0; step < result->steps; step++) {
        const gs_judged *cell = gs_judged_at(result, GS_GRADIENT, step, match);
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
    for (int64_t step = 0; stands_out && step < result->steps; step++) {
        gs_judged *cell = gs_judged_at(result, GS_GRADIENT, step, match);
        if ((cell->verdict == GRADSAN_PASS || cell->verdict == GRADSAN_WARN) &&
            cell->measured.stats.distance > 0) {
            cell->verdict = size >= FAULTY_SCALE ? GRADSAN_FAULT : GRADSAN_WARN;
        }
    }
    return stands_out;
}

static void judge_over_steps(gs_judged_sides *result, gs_quantity_kind kind, size_t match,
                             const gs_floor *floor) {
    if (kind == GS_GRADIENT && judge_scale(result, match, floor)) {
        return;
    }
    double distance = 0, norm = 0, count = 0;
    for (int64_t step = 0; step < result->steps; step++) {
        const gs_judged *cell = gs_judged_at(result, kind, step, match);
        if (cell->verdict == GRADSAN_PASS && cell->floor < GS_HIDING_ERROR) {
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
    explained = fmax(explained, floor->least * norm / sqrt(count));
    if (is_half &&
        distance / sqrt(count) >= GS_UNCLEAR_FLOORS * (1 + 2 / sqrt(numbers * count)) * explained) {
        gs_mark_unclear(result, kind, match, distance / norm);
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

void gs_judge_trends(gs_judged_sides *result, const gs_floor *const floors[GS_KINDS]) {
    for (int kind = 0; kind < GS_KINDS; kind++) {
        for (size_t i = 0; floors[kind] && i < result->matching.count; i++) {
            judge_over_steps(result, kind, i, &floors[kind][i]);
        }
    }
    judge_narrow_weights(result);
}
