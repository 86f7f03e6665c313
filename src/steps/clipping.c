#include "steps/clipping.h"

#include <math.h>
#include <stdio.h>

#include "tensor/dtype.h"

enum { TYPED_DIGITS = 3, TOLERATED_ROUNDINGS = 16 };

/* Limits on unscaled gradients that are usual, and that are rare but meant. */
#define USUAL_LIMIT (1.0 / 16)
#define RARE_LIMIT 0.01
#define LEAST_TOLERANCE 1e-3

/* Whether a person could have typed it: it has few decimal digits. */
static bool is_typed(double number) {
    double digits = number * pow(10, TYPED_DIGITS - 1 - floor(log10(number)));
    return fabs(digits - round(digits)) < 1e-4;
}

double gs_share_left_by_clipping(double size, double limit, double scale) {
    if (!(isfinite(size) && size > limit && limit > 0 && scale > 1)) {
        return 1;
    }
    double unscaled = limit / scale;
    bool may_follow = !is_typed(limit) || unscaled >= USUAL_LIMIT ||
                      (is_typed(unscaled) && unscaled >= RARE_LIMIT);
    return may_follow ? 1 : unscaled / fmin(size / scale, limit);
}

/* The job may have set a locale with a decimal comma. */
static void set_figure(gs_json_doc *doc, gs_json *words, const char *key, double figure) {
    char text[32];
    (void)snprintf(text, sizeof text, "%g", figure);
    for (char *next = text; *next; next++) {
        if (*next == ',') {
            *next = '.';
        }
    }
    gs_json_set_string(doc, words, key, text);
}

char *gs_clipping_violation(double size, double limit, double scale, int64_t step, const char *site,
                            const char *tensors, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *words = gs_json_object(doc), *named = gs_json_argument(doc, tensors);
    set_figure(doc, words, "limit", limit);
    set_figure(doc, words, "scale", scale);
    gs_json *cause =
        gs_rule_cause(doc, GS_RULE_CLIPPED, gs_json_argument(doc, site), NULL, words, named);
    gs_json *fact = gs_violation(doc, GS_RULE_CLIPPED, step, cause, named);
    double share = gs_share_left_by_clipping(size, limit, scale);
    for (size_t i = 0; i < gs_json_count(named); i++) {
        gs_violation_measure(doc, fact, i, share, 1, 1 - share);
    }
    return gs_json_result(doc, fact, error);
}

static bool is_close(double value, double wanted, double tolerance) {
    return value == wanted ||
           (isfinite(wanted) && fabs(value - wanted) <= tolerance * fabs(wanted));
}

bool gs_is_clipped(const double *now, const double *before, size_t count, gradsan_dtype dtype) {
    if (!count || !gs_dtype(dtype)) {
        return false;
    }
    size_t elements = count - 1;
    double tolerance = fmax(TOLERATED_ROUNDINGS * gs_unit_roundoff(dtype), LEAST_TOLERANCE);
    double factor = (float)now[elements] / (float)before[elements], limit = 0;
    bool is_zero = true, was_zero = true;
    for (size_t i = 0; i < elements; i++) {
        limit = fmax(limit, fabs(now[i]));
        is_zero = is_zero && now[i] == 0;
        was_zero = was_zero && before[i] == 0;
    }
    if (is_zero) {
        return was_zero && fabs(factor - 1) <= tolerance;
    }
    bool by_norm = true, by_value = true;
    for (size_t i = 0; i < elements; i++) {
        double clamped = fabs(before[i]) > limit ? copysign(limit, before[i]) : before[i];
        by_norm = by_norm && is_close(now[i], before[i] * factor, tolerance);
        by_value = by_value && is_close(now[i], clamped, tolerance);
    }
    return factor <= 1 && (by_norm || by_value);
}
