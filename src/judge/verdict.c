#include "judge/verdict.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "tensor/dtype.h"

/* An error counts when it passes two bars: a multiple of the floor, and a share of the tensor. */
typedef struct bars {
    double warn, fault;
} bars;

static const bars TIMES_FLOOR = {4.0, 10.0};
static const bars SHARE_LOW_PRECISION = {0.01, 0.05};
static const bars SHARE_FLOAT32 = {0.001, 0.01};
static const bars SHARE_FLOAT64 = {1e-5, 1e-3};

/* A reference is indistinguishable from 0 once the floor is this share of it. */
#define NOISE_SHARE 0.25

/* A value that is this near to its reference is not wrong by half, however wide its floor. */
#define TELLING_ERROR 0.25

/* Such a reference is a true 0 if its floor is negligible beside its peers, or it beside that. */
#define NEGLIGIBLE_FLOOR (1.0 / 32)
#define VANISHING_SHARE 1e-3

/* Even a float64 reference is noise below this share of the tensors computed with it. */
#define REFERENCE_NOISE 1e-12

/* What a long sum loses, in roundings of its result. */
#define LONG_SUM_ROUNDINGS 64.0

/* Near-ties flip this many indices or mask bits even where the floor's one sample shows none. */
#define CHANCE_FLIPS 1.0

/* No chance explains this share of unequal elements, however few there are. */
#define MOSTLY_UNEQUAL 0.75

static const char *const NAMES[] = {"pass", "warn", "fault", "inconclusive"};

const char *gradsan_verdict_name(gradsan_verdict verdict) {
    return (unsigned)verdict < GS_COUNT(NAMES) ? NAMES[verdict] : NULL;
}

int gs_verdict_named(const char *name) {
    for (int verdict = 0; name && verdict < (int)GS_COUNT(NAMES); verdict++) {
        if (strcmp(NAMES[verdict], name) == 0) {
            return verdict;
        }
    }
    return -1;
}

int gs_verdict_severity(gradsan_verdict verdict) {
    static const int SEVERITY[] = {
        [GRADSAN_PASS] = 0, [GRADSAN_INCONCLUSIVE] = 1, [GRADSAN_WARN] = 2, [GRADSAN_FAULT] = 3};
    return (unsigned)verdict < GS_COUNT(SEVERITY) ? SEVERITY[verdict] : 1;
}

int gs_outcome_severity(gradsan_verdict verdict) {
    static const int SEVERITY[] = {
        [GRADSAN_PASS] = 0, [GRADSAN_WARN] = 1, [GRADSAN_INCONCLUSIVE] = 2, [GRADSAN_FAULT] = 3};
    return (unsigned)verdict < GS_COUNT(SEVERITY) ? SEVERITY[verdict] : 2;
}

static bars share_bars(gradsan_dtype precision) {
    if (gs_is_low_precision(precision)) {
        return SHARE_LOW_PRECISION;
    }
    bool single = gs_unit_roundoff(precision) > gs_unit_roundoff(GRADSAN_FLOAT64);
    return single ? SHARE_FLOAT32 : SHARE_FLOAT64;
}

double gs_least_bar(gradsan_dtype precision) {
    return share_bars(precision).warn;
}

static gradsan_verdict grade(double error, double floor, bars share) {
    if (error >= TIMES_FLOOR.fault * floor && error >= share.fault) {
        return GRADSAN_FAULT;
    }
    return error >= TIMES_FLOOR.warn * floor && error >= share.warn ? GRADSAN_WARN : GRADSAN_PASS;
}

static gs_judgement judge_discrete(const gs_evidence *evidence) {
    double count = fmax((double)evidence->stats.count, 1.0);
    gs_judgement result = {.error = (double)evidence->stats.unequal / count,
                           .floor = evidence->floor / count};
    if (gs_unit_roundoff(evidence->precision) == 0) {
        result.verdict = evidence->stats.unequal ? GRADSAN_FAULT : GRADSAN_PASS;
    } else {
        result.verdict =
            grade(result.error, result.floor + CHANCE_FLIPS / count, SHARE_LOW_PRECISION);
        /* Among a few elements, chance would otherwise put a fault out of reach. */
        if (result.verdict == GRADSAN_WARN && result.error >= MOSTLY_UNEQUAL) {
            result.verdict = grade(result.error, result.floor, SHARE_LOW_PRECISION);
        }
    }
    result.note = evidence->stats.unequal ? "the error is the share of unequal elements" : NULL;
    return result;
}

/* Half precision is summed in float32, so only its terms round. A wider sum rounds at every step.
 */
static double cancellation_noise(gradsan_dtype precision) {
    return gs_unit_roundoff(precision) *
           (gs_is_low_precision(precision) ? 1.0 : LONG_SUM_ROUNDINGS);
}

static gs_judgement judge_finite_part(const gs_evidence *evidence) {
    const gradsan_stats *stats = &evidence->stats;
    double size = stats->reference_norm;
    double floor =
        fmax(evidence->floor, GS_TYPICAL_ROUNDING * gs_unit_roundoff(evidence->dtype) * size);
    double peers = evidence->peer_scale * sqrt((double)stats->count);
    floor = fmax(floor, REFERENCE_NOISE * peers);
    const char *note = NULL;
    /* An attention kernel leaves this much of a 0 on both sides, in a way that partly repeats. */
    bool is_zero = fmax(size, stats->norm) <= gs_unit_roundoff(GRADSAN_FLOAT32) * peers;
    if (floor >= NOISE_SHARE * size && floor < INFINITY) {
        double exact = evidence->has_exact_norm ? evidence->exact_norm : size;
        is_zero |= floor <= NEGLIGIBLE_FLOOR * peers || exact <= VANISHING_SHARE * floor;
        /* Terms as large as its peers cancelled here, and left their rounding behind. */
        floor = fmax(floor, cancellation_noise(evidence->precision) * peers);
        note = stats->distance > 0 ? "the reference is 0 or rounding noise" : NULL;
    }
    size = size > 0 ? size : stats->norm;
    gs_judgement result = {.note = note};
    if (size > 0) {
        result.error = stats->distance / size;
        result.floor = floor / size;
    }
    result.verdict = grade(result.error, result.floor, share_bars(evidence->precision));
    result.telling = is_zero || result.error <= TELLING_ERROR;
    return result;
}

gs_judgement gs_judge(const gs_evidence *evidence) {
    const gradsan_stats *stats = &evidence->stats;
    /* Unequal elements are not counted if the other side is floating. */
    bool uncounted = !stats->unequal && (stats->distance > 0 || stats->nonfinite_mismatches);
    if (gs_unit_roundoff(evidence->dtype) == 0 && !uncounted) {
        return judge_discrete(evidence);
    }
    gs_judgement result = judge_finite_part(evidence);
    bool value_bad = stats->nan || stats->inf;
    bool reference_bad = stats->reference_nan || stats->reference_inf;
    if (stats->nonfinite_mismatches && evidence->floor_overflows) {
        result.verdict = GRADSAN_INCONCLUSIVE;
        result.note = "overflows its dtype";
    } else if (stats->nonfinite_mismatches && !(stats->nan && stats->reference_nan)) {
        result.verdict = GRADSAN_FAULT;
        result.error = INFINITY;
        result.note = !reference_bad ? "NaN or infinite, where the reference is finite"
                      : !value_bad   ? "finite, where the reference is NaN or infinite"
                                     : "NaN or infinite in other places than the reference";
    } else if (result.verdict == GRADSAN_PASS && value_bad &&
               (stats->nan || stats->inf == stats->count)) {
        result.verdict = GRADSAN_INCONCLUSIVE;
        result.note = stats->nan ? "NaN on both sides" : "infinite on both sides";
    } else if (isinf(stats->reference_norm) && stats->distance > 0) {
        result.verdict = GRADSAN_INCONCLUSIVE;
        result.note = "its norm overflows float64";
    }
    return result;
}

gradsan_verdict gradsan_judge(const gradsan_stats *stats, double floor, gradsan_dtype precision) {
    if (!stats || !gs_dtype(precision) || !(floor >= 0)) {
        return GRADSAN_INCONCLUSIVE;
    }
    double size = stats->reference_norm > 0 ? stats->reference_norm : stats->norm;
    gs_evidence evidence = {
        .stats = *stats, .floor = floor * size, .dtype = precision, .precision = precision};
    return gs_judge(&evidence).verdict;
}
