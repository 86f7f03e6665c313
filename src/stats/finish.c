/* Turning sums into statistics, and joining statistics. */
#include "stats/plan.h"

/* fraction * 2^exponent, with an even exponent and a fraction near 1, or 0. */
typedef struct scaled {
    double fraction;
    int exponent;
} scaled;

static scaled normalise(gs_wide wide) {
    int exponent = 0;
    double fraction = frexp(wide.fraction, &exponent);
    int odd = exponent % 2;
    return (scaled){ldexp(fraction, odd), exponent - odd + (int)wide.bin * GS_BIN_BITS};
}

static double root(scaled squares) {
    return ldexp(sqrt(squares.fraction), squares.exponent / 2);
}

static double root_of_ratio(scaled above, scaled below) {
    return root((scaled){above.fraction / below.fraction, above.exponent - below.exponent});
}

static double clamp_cosine(double cosine) {
    return fabs(cosine) > 1 ? copysign(1, cosine) : cosine;
}

static double cosine_of(scaled dot, scaled value, scaled reference) {
    if (value.fraction == 0 || reference.fraction == 0) {
        return NAN;
    }
    return clamp_cosine(ldexp(dot.fraction / sqrt(value.fraction * reference.fraction),
                              dot.exponent - (value.exponent + reference.exponent) / 2));
}

void gs_finish(gs_view_pair *comparison, int side, const gs_sums *sums, int64_t count) {
    scaled value = normalise(sums->value);
    scaled reference = normalise(sums->reference);
    scaled difference = normalise(sums->difference);
    *(side ? &comparison->other_stats : &comparison->stats) = (gradsan_stats){
        .count = count,
        .norm = root(value),
        .reference_norm = root(reference),
        .distance = root(difference),
        .error = difference.fraction == 0 ? 0 : root_of_ratio(difference, reference),
        .cosine = cosine_of(normalise(sums->dot), value, reference),
        .norm_ratio = root_of_ratio(value, reference),
        .max_error = sums->largest,
        .max_index = sums->largest > 0 ? sums->position : -1,
        .nan = sums->nan,
        .inf = sums->inf,
        .reference_nan = sums->reference_nan,
        .reference_inf = sums->reference_inf,
        .nonfinite_mismatches = sums->mismatches,
        .unequal = sums->unequal,
    };
}

/* What a part adds to the cosine of the whole, whose norms are given. */
static double cosine_share(const gradsan_stats *part, double norm, double reference_norm) {
    if (part->norm == 0 || part->reference_norm == 0) {
        return 0;
    }
    return part->cosine * (part->norm / norm) * (part->reference_norm / reference_norm);
}

void gs_stats_append(gradsan_stats *total, const gradsan_stats *next) {
    if (total->count == 0) {
        *total = *next;
        return;
    }
    double norm = hypot(total->norm, next->norm);
    double reference_norm = hypot(total->reference_norm, next->reference_norm);
    double cosine =
        cosine_share(total, norm, reference_norm) + cosine_share(next, norm, reference_norm);
    total->cosine = norm == 0 || reference_norm == 0 ? NAN : clamp_cosine(cosine);
    total->norm = norm;
    total->reference_norm = reference_norm;
    total->distance = hypot(total->distance, next->distance);
    total->error = total->distance == 0 ? 0 : total->distance / reference_norm;
    total->norm_ratio = norm / reference_norm;
    if (next->max_error > total->max_error) {
        total->max_error = next->max_error;
        total->max_index = total->count + next->max_index;
    }
    total->count += next->count;
    total->nan += next->nan;
    total->inf += next->inf;
    total->reference_nan += next->reference_nan;
    total->reference_inf += next->reference_inf;
    total->nonfinite_mismatches += next->nonfinite_mismatches;
    total->unequal += next->unequal;
}

void gs_stats_add_box(gradsan_stats *total, const gradsan_stats *part, int32_t rank,
                      const int64_t *shape, const int64_t *start, const int64_t *stop) {
    gradsan_stats placed = *part;
    if (part->max_index >= 0) {
        int64_t rest = part->max_index;
        int64_t stride = 1;
        placed.max_index = -total->count;
        for (int32_t axis = rank - 1; axis >= 0; axis--) {
            placed.max_index += (start[axis] + rest % (stop[axis] - start[axis])) * stride;
            rest /= stop[axis] - start[axis];
            stride *= shape[axis];
        }
    }
    gs_stats_append(total, &placed);
}

void gs_projection_stats(const gs_projection *value, const gs_projection *reference, int64_t count,
                         gradsan_stats *stats) {
    gs_sums sums = {0};
    for (int i = 0; i < GS_BUCKETS; i++) {
        gs_sums_add(&sums, gs_floating(value->sums[i], 0), gs_floating(reference->sums[i], 0),
                    GS_DOUBLE);
    }
    const double *own = value->sums, *other = reference->sums;
    sums.nan += (int64_t)own[GS_SUM_OF_NANS];
    sums.inf += (int64_t)own[GS_SUM_OF_INFINITIES];
    sums.reference_nan += (int64_t)other[GS_SUM_OF_NANS];
    sums.reference_inf += (int64_t)other[GS_SUM_OF_INFINITIES];
    sums.mismatches += (int64_t)fmax(fabs(own[GS_SUM_OF_NANS] - other[GS_SUM_OF_NANS]),
                                     fabs(own[GS_SUM_OF_INFINITIES] - other[GS_SUM_OF_INFINITIES]));
    gs_view_pair pair = {0};
    gs_finish(&pair, 0, &sums, count);
    *stats = pair.stats;
    stats->max_index = -1;
}
