#include "judge/trial.h"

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

gs_trial *gs_trial_new(gradsan_dtype precision, gs_floor_source floor_source) {
    gs_trial *trial = calloc(1, sizeof *trial);
    if (trial) {
        trial->precision = precision;
        trial->floor_source = floor_source;
    }
    return trial;
}

void gs_trial_free(gs_trial *trial) {
    if (trial) {
        free(trial->tensors);
        free(trial);
    }
}

int32_t gs_trial_add(gs_trial *trial, gradsan_dtype dtype, bool is_gradient) {
    if (!gs_dtype(dtype) || trial->count == INT32_MAX) {
        return -1;
    }
    /* The capacity is the next power of two, so it needs no field. */
    size_t count = (size_t)trial->count;
    if ((count & (count - 1)) == 0) {
        gs_defendant *grown = realloc(trial->tensors, (count ? 2 * count : 1) * sizeof *grown);
        if (!grown) {
            return -1;
        }
        trial->tensors = grown;
    }
    trial->tensors[count] = (gs_defendant){
        .evidence = {.dtype = dtype, .precision = trial->precision}, .is_gradient = is_gradient};
    return trial->count++;
}

static gs_defendant *find(const gs_trial *trial, int32_t tensor) {
    return tensor >= 0 && tensor < trial->count ? &trial->tensors[tensor] : NULL;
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

void gs_trial_offer(gs_trial *trial, int32_t tensor, const gradsan_stats *stats) {
    gs_defendant *defendant = find(trial, tensor);
    if (defendant && (!defendant->compared || is_closer(&defendant->evidence, stats))) {
        defendant->evidence.stats = *stats;
        defendant->compared = true;
    }
}

void gs_trial_widen(gs_trial *trial, int32_t tensor, const gradsan_stats *stats) {
    gs_defendant *defendant = find(trial, tensor);
    if (!defendant) {
        return;
    }
    gs_evidence *evidence = &defendant->evidence;
    bool understated = trial->floor_source == GS_FLOOR_SIMULATED &&
                       !gs_is_low_precision(trial->precision) &&
                       gs_unit_roundoff(evidence->dtype) > 0;
    double floor = distance_of(evidence, stats) * (understated ? ROUNDINGS_INSIDE_A_KERNEL : 1.0);
    evidence->floor = fmax(evidence->floor, floor);
    evidence->floor_overflows |= stats->nonfinite_mismatches > 0;
}

void gs_trial_know(gs_trial *trial, int32_t tensor, const gradsan_stats *stats) {
    gs_defendant *defendant = find(trial, tensor);
    if (defendant && !stats->nan && !stats->inf) {
        defendant->evidence.exact_norm = stats->norm;
        defendant->evidence.has_exact_norm = true;
    }
}

void gs_trial_declare(gs_trial *trial, int32_t tensor, gradsan_verdict verdict, const char *note) {
    gs_defendant *defendant = find(trial, tensor);
    if (defendant) {
        (void)snprintf(defendant->note, sizeof defendant->note, "%s", note);
        defendant->declared = verdict;
        defendant->compared = true;
    }
}

static double largest_gradient(const gs_trial *trial) {
    double largest = 0;
    for (int32_t i = 0; i < trial->count; i++) {
        const gradsan_stats *stats = &trial->tensors[i].evidence.stats;
        if (trial->tensors[i].is_gradient && stats->count) {
            largest = fmax(largest, stats->reference_norm / sqrt((double)stats->count));
        }
    }
    return largest;
}

static gs_judgement judge_one(const gs_trial *trial, const gs_defendant *defendant,
                              double peer_scale) {
    if (defendant->declared == GRADSAN_FAULT) {
        return (gs_judgement){.verdict = GRADSAN_FAULT, .error = 1.0, .note = defendant->note};
    }
    gs_evidence evidence = defendant->evidence;
    evidence.peer_scale = defendant->is_gradient ? peer_scale : 0;
    if (trial->floor_source == GS_FLOOR_OF_FLOAT64) {
        evidence.floor = fmax(evidence.floor, FLOAT64_NOISE * sqrt((double)evidence.stats.count));
    }
    gs_judgement judgement = gs_judge(&evidence);
    if (defendant->declared == GRADSAN_WARN) {
        judgement.verdict = GRADSAN_WARN;
        judgement.note = defendant->note;
        if (!evidence.stats.count) {
            judgement.error = judgement.floor = NAN;
        }
    }
    return judgement;
}

gradsan_verdict gs_trial_judge(gs_trial *trial, int8_t *verdicts) {
    double peer_scale = largest_gradient(trial);
    gradsan_verdict worst = GRADSAN_PASS;
    for (int32_t i = 0; i < trial->count; i++) {
        gs_defendant *defendant = &trial->tensors[i];
        defendant->judgement = judge_one(trial, defendant, peer_scale);
        gradsan_verdict verdict = defendant->judgement.verdict;
        if (verdicts) {
            verdicts[i] = (int8_t)(defendant->compared ? (int)verdict : -1);
        }
        if (defendant->compared && gs_verdict_severity(verdict) > gs_verdict_severity(worst)) {
            worst = verdict;
        }
    }
    return worst;
}

bool gs_trial_is_clear(const gs_trial *trial) {
    for (int32_t i = 0; i < trial->count; i++) {
        const gs_defendant *defendant = &trial->tensors[i];
        bool clear = defendant->judgement.verdict == GRADSAN_PASS &&
                     defendant->judgement.error <= CLEAR_SHARE * gs_least_bar(trial->precision);
        if (!defendant->compared || !clear) {
            return false;
        }
    }
    return true;
}

bool gs_trial_tells(const gs_trial *trial, int32_t tensor) {
    const gs_defendant *defendant = find(trial, tensor);
    if (!defendant || !defendant->compared ||
        defendant->judgement.verdict == GRADSAN_INCONCLUSIVE) {
        return false;
    }
    return defendant->judgement.verdict != GRADSAN_PASS || defendant->judgement.telling;
}

void gs_trial_assume_floor(gs_trial *trial, int32_t tensor, double floor) {
    gs_defendant *defendant = find(trial, tensor);
    if (defendant) {
        defendant->evidence.floor = floor * defendant->evidence.stats.reference_norm;
    }
}

double gs_trial_error(const gs_trial *trial, int32_t tensor) {
    const gs_defendant *defendant = find(trial, tensor);
    return defendant ? defendant->judgement.error : NAN;
}

double gs_trial_floor(const gs_trial *trial, int32_t tensor) {
    const gs_defendant *defendant = find(trial, tensor);
    return defendant ? defendant->judgement.floor : NAN;
}
