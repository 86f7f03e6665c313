#include "experiment/sides/measure.h"

#include "report/query.h"
#include "tensor/dtype.h"

/* Of the norm of all members. Below this, a member's gradient may be a true 0. */
#define NEGLIGIBLE 1e-4
/* About what python/gradsan/pytorch/comparing/weights.py moves a weight of 0 to. */
#define OFF_ZERO 0.008

/* An optimizer keeps its state in the weights' dtype, and its roundings add up. */
#define ROUNDINGS_OF_STATE 6

static int32_t copies_of(gs_members members, int64_t step) {
    int32_t copies = 1;
    for (size_t i = 0; i < members.count; i++) {
        int32_t own = gs_copies_at(members.at[i], step);
        copies = own > copies ? own : copies;
    }
    return copies;
}

/* Fills `numbers`, which has room for the keyed buckets, and returns how many there are. */
static int numbers_of(const gs_match *match, bool skips_zeros, const gs_sketch *sketch,
                      double *numbers) {
    if (match->part == GS_PART_KEYED) {
        memcpy(numbers, sketch->keyed, sizeof sketch->keyed);
        numbers[GS_BUCKET_OF_0] *= !skips_zeros;
        return GS_KEYED_BUCKETS;
    }
    memcpy(numbers, sketch->folded, sizeof sketch->folded);
    for (int i = 1; match->part == GS_PART_TOTAL && i < GS_FOLDED_BUCKETS; i++) {
        numbers[0] += numbers[i];
    }
    return match->part == GS_PART_TOTAL ? 1 : GS_FOLDED_BUCKETS;
}

/* A sketch keeps the size of what is random, and magnifies what follows the keys, as an update does
 * wholly and a gradient in part. So a gradient's distance is also taken at the size of what is left
 * beside A's own direction, or that part would hide a random error. */
static gradsan_stats compare(const gs_match *match, gs_quantity_kind kind, const gs_sketch *value,
                             const gs_sketch *reference, double *unexplained) {
    bool skips_zeros = match->is_padded && kind == GS_UPDATE;
    double a[GS_KEYED_BUCKETS], b[GS_KEYED_BUCKETS], aa = 0, ab = 0, bb = 0, gap = 0, rest = 0;
    int count = numbers_of(match, skips_zeros, reference, a);
    (void)numbers_of(match, skips_zeros, value, b);
    for (int i = 0; i < count; i++) {
        aa += a[i] * a[i];
        ab += a[i] * b[i];
        bb += b[i] * b[i];
        gap += (b[i] - a[i]) * (b[i] - a[i]);
    }
    gradsan_stats stats = {.count = (int64_t)fmin(gs_fingerprint_of(match->sides[0]).squares, 1e18),
                           .reference_norm = sqrt(reference->squares),
                           .norm = sqrt(value->squares),
                           .max_index = -1};
    stats.count = stats.count > 0 ? stats.count : 1;
    stats.nan = !isfinite(stats.norm + bb);
    stats.reference_nan = !isfinite(stats.reference_norm + aa);
    stats.nonfinite_mismatches = stats.nan != stats.reference_nan;
    *unexplained = 0;
    if (stats.nan || stats.reference_nan) {
        stats.norm = stats.reference_norm = 0;
        stats.cosine = stats.norm_ratio = NAN;
        return stats;
    }
    bool lacks_norms =
        skips_zeros || (kind == GS_UPDATE && (match->is_edited[0] || match->is_edited[1]));
    stats.norm = lacks_norms && aa > 0 ? stats.reference_norm * sqrt(bb / aa) : stats.norm;
    stats.norm_ratio = stats.norm / stats.reference_norm;
    double scale = copysign(isfinite(stats.norm_ratio) ? stats.norm_ratio : 0, ab);
    double fit = count > 1 && aa > 0 ? ab / aa : scale;
    for (int i = 0; i < count; i++) {
        rest += (b[i] - fit * a[i]) * (b[i] - fit * a[i]);
    }
    double shrink = aa > reference->squares ? stats.reference_norm / sqrt(aa) : 1;
    bool is_random = kind == GS_GRADIENT && match->part == GS_PART_KEYED;
    *unexplained = sqrt(rest) * (is_random ? 1 : shrink);
    stats.distance = fmax(fmax(sqrt(gap) * shrink, is_random ? *unexplained : 0),
                          fabs(stats.norm - stats.reference_norm));
    stats.distance = fmin(stats.distance, stats.norm + stats.reference_norm);
    stats.error = stats.distance > 0 ? stats.distance / stats.reference_norm : 0;
    stats.cosine = count > 1 ? ab / sqrt(aa) / sqrt(bb) : NAN;
    return stats;
}

static double smallest_member(gs_members members, int64_t step, double whole) {
    double smallest = whole;
    for (size_t i = 0; members.count > 1 && i < members.count; i++) {
        gs_replica_sketch one =
            gs_replica_of((gs_members){&members.at[i], 1}, GS_GRADIENT, step, 0);
        double norm = sqrt(one.sketch.squares);
        smallest = norm > NEGLIGIBLE * whole ? fmin(smallest, norm) : smallest;
    }
    return smallest;
}

static double badness(const gradsan_stats *stats) {
    return stats->nonfinite_mismatches ? INFINITY : stats->distance;
}

/* Where both sides have as many replicas, each meets its own, since they may differ on purpose. */
gs_measured gs_measure_match(const gs_match *match, gs_quantity_kind kind, int64_t step) {
    gs_measured worst = {.rank = -1};
    const int32_t copies[] = {copies_of(match->sides[0], step), copies_of(match->sides[1], step)};
    int most = copies[1] >= copies[0];
    gs_replica_sketch firsts[GS_SIDES];
    for (int32_t copy = 0; copy < copies[most]; copy++) {
        gs_replica_sketch pair[GS_SIDES];
        double unexplained = 0;
        for (int side = 0; side < GS_SIDES; side++) {
            pair[side] = gs_replica_of(match->sides[side], kind, step, copy);
            firsts[side] = copy ? firsts[side] : pair[side];
            gradsan_stats spread =
                compare(match, kind, &pair[side].sketch, &firsts[side].sketch, &unexplained);
            worst.spreads[side] = fmax(worst.spreads[side], badness(&spread));
        }
        gradsan_stats stats = compare(match, kind, &pair[1].sketch, &pair[0].sketch, &unexplained);
        if (pair[0].is_whole && pair[1].is_whole &&
            (kind == GS_GRADIENT || pair[0].lacks_edit == pair[1].lacks_edit) &&
            (pair[0].piece || pair[1].piece) &&
            (!worst.is_measured || badness(&stats) > badness(&worst.stats))) {
            worst.is_measured = true;
            worst.stats = stats;
            worst.unexplained = unexplained;
            worst.rank = copies[most] > 1 && pair[most].piece ? pair[most].piece->rank : -1;
            for (int side = 0; side < GS_SIDES; side++) {
                worst.is_absent[side] = pair[side].is_absent;
                worst.steps[side] = pair[side].piece ? &pair[side].piece->steps[step] : NULL;
            }
        }
    }
    worst.smallest = worst.stats.reference_norm;
    for (int side = 0; kind == GS_GRADIENT && side < GS_SIDES; side++) {
        worst.smallest = fmin(
            worst.smallest, smallest_member(match->sides[side], step, worst.stats.reference_norm));
    }
    return worst;
}

gradsan_stats gs_measure_next_batch(const gs_match *match, int64_t step) {
    gs_replica_sketch now = gs_replica_of(match->sides[0], GS_GRADIENT, step, 0);
    gs_replica_sketch next = gs_replica_of(match->sides[0], GS_GRADIENT, step + 1, 0);
    double unexplained = 0;
    return compare(match, GS_GRADIENT, &next.sketch, &now.sketch, &unexplained);
}

gradsan_stats gs_measure_untied(const gs_match *match, int64_t step) {
    int twice = match->sides[0].at == match->tied_to->sides[0].at;
    gs_replica_sketch one = gs_replica_of(match->sides[!twice], GS_GRADIENT, step, 0);
    gs_replica_sketch sum = gs_replica_of(match->sides[twice], GS_GRADIENT, step, 0);
    gs_replica_sketch first = gs_replica_of(match->tied_to->sides[twice], GS_GRADIENT, step, 0);
    gs_sketch_add(&sum.sketch, &first.sketch, 0);
    sum.sketch.squares = one.sketch.squares; /* The norm of the sum is not known. */
    double unexplained = 0;
    return compare(match, GS_GRADIENT, &sum.sketch, &one.sketch, &unexplained);
}

static gs_sketch weights_of(gs_members members) {
    gs_sketch sum = {0};
    for (size_t i = 0; i < members.count; i++) {
        gs_sketch_add(&sum, &members.at[i]->weights, 0);
    }
    return sum;
}

double gs_measure_weights(const gs_match *match) {
    gs_sketch a = weights_of(match->sides[0]), b = weights_of(match->sides[1]);
    double unexplained = 0;
    gradsan_stats stats = compare(match, GS_GRADIENT, &b, &a, &unexplained);
    return stats.distance > 0 ? unexplained / stats.reference_norm : 0;
}

double gs_update_rounding(const gs_match *match, double update) {
    const gs_model_parameter *a = match->sides[0].at[0], *b = match->sides[1].at[0];
    double norm = gs_json_get_bool(a->pieces[0].piece->label, "was_zero", false)
                      ? OFF_ZERO * sqrt(gs_fingerprint_of(match->sides[0]).squares)
                      : sqrt(weights_of(match->sides[0]).squares);
    return GS_TYPICAL_ROUNDING * hypot(gs_unit_roundoff(a->dtype), gs_unit_roundoff(b->dtype)) *
           hypot(norm, ROUNDINGS_OF_STATE * update);
}

bool gs_match_with_rerun(gs_experiment *experiment, const gs_match *match, int side,
                         const gs_model *rerun, gs_match *result) {
    gs_members own = match->sides[side];
    gs_members again = {gs_allocate(experiment, own.count, sizeof *again.at), own.count};
    *result = (gs_match){.sides = {own, again},
                         .part = match->part,
                         .is_edited = {match->is_edited[side], match->is_edited[side]}};
    for (size_t i = 0; i < own.count; i++) {
        gs_model_parameter *same = again.at[i] = gs_parameter_of_model(rerun, own.at[i]->name);
        if (same && same->count != own.at[i]->count) {
            (void)gs_take_for_shards(same, own.at[i]->count);
        }
        if (!same || !gs_same_keys(&same->fingerprint, &own.at[i]->fingerprint)) {
            return false;
        }
    }
    return true;
}
