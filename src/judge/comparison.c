#include "judge/comparison.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tensor/dtype.h"

/* A float32 kernel rounds at each step of a sum, where a simulated floor rounds once. */
#define ROUNDINGS_INSIDE_A_KERNEL 8.0

/* What float64 may leave of each element where terms near 1 cancel. A loss between a model and its
 * own copy is nothing but that, and so are all its gradients. */
#define FLOAT64_NOISE 1e-11

/* Of the least bar. Two independent roundings of this size together stay below it. */
#define CLEAR_SHARE 0.7

gs_comparison *gs_comparison_new(gradsan_dtype precision, gs_floor_source floor_source) {
    gs_comparison *comparison = calloc(1, sizeof *comparison);
    if (comparison) {
        comparison->precision = precision;
        comparison->floor_source = floor_source;
    }
    return comparison;
}

void gs_comparison_free(gs_comparison *comparison) {
    if (comparison) {
        free(comparison->tensors);
        free(comparison);
    }
}

int32_t gs_comparison_add(gs_comparison *comparison, gradsan_dtype dtype, bool is_gradient) {
    if (!gs_dtype(dtype) || comparison->count == INT32_MAX) {
        return -1;
    }
    /* The capacity is the next power of two, so it needs no field. */
    size_t count = (size_t)comparison->count;
    if ((count & (count - 1)) == 0) {
        gs_comparison_row *grown =
            realloc(comparison->tensors, (count ? 2 * count : 1) * sizeof *grown);
        if (!grown) {
            return -1;
        }
        comparison->tensors = grown;
    }
    comparison->tensors[count] =
        (gs_comparison_row){.evidence = {.dtype = dtype, .precision = comparison->precision},
                            .is_gradient = is_gradient};
    return comparison->count++;
}

int32_t gs_comparison_copy(gs_comparison *comparison, const gs_comparison *from, int32_t tensor) {
    int32_t index = tensor >= 0 && tensor < from->count
                        ? gs_comparison_add(comparison, from->tensors[tensor].evidence.dtype, false)
                        : -1;
    if (index >= 0) {
        comparison->tensors[index] = from->tensors[tensor];
    }
    return index;
}

void gs_comparison_share_scale(gs_comparison *comparison, const gs_comparison *whole) {
    comparison->least_scale = gs_comparison_scale(whole);
}

static gs_comparison_row *find(const gs_comparison *comparison, int32_t tensor) {
    return tensor >= 0 && tensor < comparison->count ? &comparison->tensors[tensor] : NULL;
}

static double distance_of(const gs_evidence *evidence, const gradsan_stats *stats) {
    return gs_unit_roundoff(evidence->dtype) > 0 ? stats->distance : (double)stats->unequal;
}

/* A reference that is NaN itself explains nothing, so any finite one is preferred. */
static bool is_closer(const gs_evidence *evidence, const gradsan_stats *stats) {
    const gradsan_stats *best = &evidence->stats;
    if ((stats->reference_nan == 0) != (best->reference_nan == 0)) {
        return stats->reference_nan == 0;
    }
    if (stats->nonfinite_mismatches != best->nonfinite_mismatches) {
        return stats->nonfinite_mismatches < best->nonfinite_mismatches;
    }
    return distance_of(evidence, stats) < distance_of(evidence, best);
}

void gs_comparison_offer(gs_comparison *comparison, int32_t tensor, const gradsan_stats *stats) {
    gs_comparison_row *row = find(comparison, tensor);
    if (row && (!row->compared || is_closer(&row->evidence, stats))) {
        row->evidence.stats = *stats;
        row->compared = true;
    }
}

void gs_comparison_widen(gs_comparison *comparison, int32_t tensor, const gradsan_stats *stats) {
    gs_comparison_row *row = find(comparison, tensor);
    if (!row) {
        return;
    }
    gs_evidence *evidence = &row->evidence;
    bool understated = comparison->floor_source == GS_FLOOR_SIMULATED &&
                       !gs_is_low_precision(comparison->precision) &&
                       gs_unit_roundoff(evidence->dtype) > 0;
    double floor = distance_of(evidence, stats) * (understated ? ROUNDINGS_INSIDE_A_KERNEL : 1.0);
    evidence->floor = fmax(evidence->floor, floor);
    evidence->floor_overflows |= stats->nonfinite_mismatches > 0;
}

void gs_comparison_know(gs_comparison *comparison, int32_t tensor, const gradsan_stats *stats) {
    gs_comparison_row *row = find(comparison, tensor);
    if (row && !stats->nan && !stats->inf) {
        row->evidence.exact_norm = stats->norm;
        row->evidence.has_exact_norm = true;
    }
}

void gs_comparison_declare(gs_comparison *comparison, int32_t tensor, gradsan_verdict verdict,
                           const char *note) {
    gs_comparison_row *row = find(comparison, tensor);
    if (row) {
        (void)snprintf(row->note, sizeof row->note, "%s", note);
        row->declared = verdict;
        row->compared = true;
    }
}

double gs_comparison_scale(const gs_comparison *comparison) {
    double largest = comparison->least_scale;
    for (int32_t i = 0; i < comparison->count; i++) {
        const gradsan_stats *stats = &comparison->tensors[i].evidence.stats;
        if (comparison->tensors[i].is_gradient && stats->count) {
            largest = fmax(largest, stats->reference_norm / sqrt((double)stats->count));
        }
    }
    return largest;
}

static gs_judgement judge_one(const gs_comparison *comparison, const gs_comparison_row *row,
                              double peer_scale) {
    if (row->declared == GRADSAN_FAULT) {
        return (gs_judgement){.verdict = GRADSAN_FAULT, .error = 1.0, .note = row->note};
    }
    gs_evidence evidence = row->evidence;
    evidence.peer_scale = row->is_gradient ? peer_scale : 0;
    if (comparison->floor_source == GS_FLOOR_OF_FLOAT64) {
        evidence.floor = fmax(evidence.floor, FLOAT64_NOISE * sqrt((double)evidence.stats.count));
    }
    gs_judgement judgement = gs_judge(&evidence);
    if (row->declared == GRADSAN_WARN) {
        judgement.verdict = GRADSAN_WARN;
        judgement.note = row->note;
        if (!evidence.stats.count) {
            judgement.error = judgement.floor = NAN;
        }
    }
    return judgement;
}

gradsan_verdict gs_comparison_judge(gs_comparison *comparison, int8_t *verdicts) {
    double peer_scale = gs_comparison_scale(comparison);
    gradsan_verdict worst = GRADSAN_PASS;
    for (int32_t i = 0; i < comparison->count; i++) {
        gs_comparison_row *row = &comparison->tensors[i];
        row->judgement = judge_one(comparison, row, peer_scale);
        gradsan_verdict verdict = row->judgement.verdict;
        if (verdicts) {
            verdicts[i] = (int8_t)(row->compared ? (int)verdict : -1);
        }
        if (row->compared && gs_verdict_severity(verdict) > gs_verdict_severity(worst)) {
            worst = verdict;
        }
    }
    return worst;
}

bool gs_comparison_is_clear(const gs_comparison *comparison) {
    for (int32_t i = 0; i < comparison->count; i++) {
        const gs_comparison_row *row = &comparison->tensors[i];
        bool clear = row->judgement.verdict == GRADSAN_PASS &&
                     row->judgement.error <= CLEAR_SHARE * gs_least_bar(comparison->precision);
        if (!row->compared || !clear) {
            return false;
        }
    }
    return true;
}

bool gs_comparison_tells(const gs_comparison *comparison, int32_t tensor) {
    const gs_comparison_row *row = find(comparison, tensor);
    if (!row || !row->compared || row->judgement.verdict == GRADSAN_INCONCLUSIVE) {
        return false;
    }
    return row->judgement.verdict != GRADSAN_PASS || row->judgement.telling;
}

void gs_comparison_assume_floor(gs_comparison *comparison, int32_t tensor, double floor) {
    gs_comparison_row *row = find(comparison, tensor);
    if (row) {
        row->evidence.floor = floor * row->evidence.stats.reference_norm;
    }
}

double gs_comparison_error(const gs_comparison *comparison, int32_t tensor) {
    const gs_comparison_row *row = find(comparison, tensor);
    return row ? row->judgement.error : NAN;
}

double gs_comparison_floor(const gs_comparison *comparison, int32_t tensor) {
    const gs_comparison_row *row = find(comparison, tensor);
    return row ? row->judgement.floor : NAN;
}
