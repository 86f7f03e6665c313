#include "judge/convergence.h"

#include <math.h>
#include <string.h>

static const double RELEVANT_SHARE_OF_LOSS = 0.01;
static const double RELEVANT_SHARE_OF_PROGRESS = 0.05;
/* However little progress was made, a smaller change of the loss is never relevant. */
static const double NEGLIGIBLE_SHARE_OF_LOSS = 1e-4;
static const double SMALLEST_SCALE_IN_PROGRESS = 0.1;
static const double SAME_WITHIN_YARDSTICKS = 3;
static const double SAME_WITHIN_BIASES = 2;
/* However noisy the training is, a larger effect is not called the same. */
static const double LARGEST_SAME = 0.1;

/* What the eager runs say, in units of the loss. */
typedef struct baseline {
    size_t stable; /* seeds on which neither eager run diverged */
    bool moved;    /* whether training changed the loss at all */
    double scale, yardstick;
    double bias;      /* how far training without rounding ends from eager, on average */
    double relevant;  /* the smallest change that matters */
    double tolerance; /* the largest change that counts as the same */
} baseline;

/* A run diverged if it ended far above both its start and the better eager run. */
static bool diverged(const gs_seed_losses *seed, double loss) {
    double best = fmin(seed->eager, seed->perturbed);
    double rise = loss - fmax(seed->initial, best);
    return !isfinite(loss) || rise > fmax(fabs(seed->initial), fabs(best));
}

static bool is_stable(const gs_seed_losses *seed) {
    return isfinite(seed->initial) && !diverged(seed, seed->eager) &&
           !diverged(seed, seed->perturbed);
}

static double measure_bias(const gs_seed_losses *seeds, size_t count) {
    double sum = 0;
    double controls = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_stable(&seeds[i]) && isfinite(seeds[i].control)) {
            sum += seeds[i].control - seeds[i].eager;
            controls++;
        }
    }
    return controls > 0 ? fabs(sum) / controls : 0;
}

static baseline measure_baseline(const gs_seed_losses *seeds, size_t count) {
    baseline eager = {0};
    double size = 0;
    double progress = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_stable(&seeds[i])) {
            eager.stable++;
            size += fabs(seeds[i].eager);
            progress += fabs(seeds[i].initial - seeds[i].eager);
            eager.yardstick = hypot(eager.yardstick, seeds[i].perturbed - seeds[i].eager);
        }
    }
    if (eager.stable == 0) {
        return eager;
    }
    eager.moved = progress > 0;
    size /= (double)eager.stable;
    progress /= (double)eager.stable;
    eager.yardstick /= sqrt((double)eager.stable);
    eager.scale = size > 0 || progress > 0 ? fmax(size, SMALLEST_SCALE_IN_PROGRESS * progress) : 1;
    eager.relevant =
        fmax(fmin(RELEVANT_SHARE_OF_LOSS * eager.scale, RELEVANT_SHARE_OF_PROGRESS * progress),
             NEGLIGIBLE_SHARE_OF_LOSS * eager.scale);
    eager.bias = measure_bias(seeds, count);
    eager.tolerance =
        eager.relevant + SAME_WITHIN_YARDSTICKS * eager.yardstick + SAME_WITHIN_BIASES * eager.bias;
    return eager;
}

/* The 97.5% point of Student's t. From 3 degrees of freedom the series is right to 0.2%. */
static double student_quantile(size_t freedom) {
    if (freedom <= 2) {
        return freedom == 1 ? 12.706 : 4.303;
    }
    double x = 1 / (double)freedom;
    return 1.96 + x * (2.372 + x * (2.823 + x * (2.556 + x * 1.590)));
}

/* A t interval for the differences, on a scale that is linear within the tolerance and logarithmic
 * beyond it. On a linear scale, one very bad seed would widen the interval and hide the harm. */
static gs_convergence estimate(const gs_seed_losses *seeds, size_t count, const baseline *eager) {
    double used = 0;
    double mean = 0;
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_stable(&seeds[i])) {
            double change = asinh((seeds[i].candidate - seeds[i].eager) / eager->tolerance);
            double step = change - mean;
            used++;
            mean += step / used;
            squares += step * (change - mean);
        }
    }
    double reach = INFINITY;
    if (eager->stable > 1) {
        /* A few seeds can agree by luck, so the spread is at least that of rounding alone. */
        double spread = fmax(sqrt(squares / (used - 1)), eager->yardstick / eager->tolerance);
        reach = student_quantile(eager->stable - 1) * spread / sqrt(used);
    }
    double unit = eager->tolerance / eager->scale;
    return (gs_convergence){.effect = unit * sinh(mean),
                            .low = unit * sinh(mean - reach),
                            .high = unit * sinh(mean + reach)};
}

static bool is_within(const gs_convergence *result, const baseline *eager) {
    return eager->moved && fabs(result->effect) <= LARGEST_SAME &&
           fmax(-result->low, result->high) * eager->scale <= eager->tolerance;
}

static const char *decide(const gs_convergence *result, const baseline *eager, double margin) {
    if (result->low * eager->scale > eager->relevant + margin) {
        return "worse";
    }
    if (result->high * eager->scale < -eager->relevant - margin) {
        return "better";
    }
    return is_within(result, eager) ? "same" : "undecided";
}

/* By one measure of the loss. A change must be relevant beyond the margin. */
static gs_convergence compare(const gs_seed_losses *seeds, size_t count, const baseline *eager,
                              double margin) {
    gs_convergence result = {"undecided", NAN, NAN, NAN, NAN};
    if (eager->stable == 0) {
        return result;
    }
    size_t lost = 0;
    for (size_t i = 0; i < count; i++) {
        lost += is_stable(&seeds[i]) && diverged(&seeds[i], seeds[i].candidate);
    }
    if (lost == 0) {
        result = estimate(seeds, count, eager);
        result.verdict = decide(&result, eager, margin);
    } else {
        /* Where eager diverges on some seeds too, only diverging on all the others is evidence. */
        if (eager->stable == count || (lost == eager->stable && lost >= 3)) {
            result.verdict = "worse";
        }
        result.effect = INFINITY;
    }
    result.yardstick = fmax(eager->yardstick, eager->bias) / eager->scale;
    return result;
}

static bool overflowed(const gs_seed_losses *seeds, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (is_stable(&seeds[i]) && !isfinite(seeds[i].candidate)) {
            return true;
        }
    }
    return false;
}

static bool says(const gs_convergence *result, const char *verdict) {
    return strcmp(result->verdict, verdict) == 0;
}

gs_convergence gs_judge_convergence(const gs_seed_losses *seeds, const gs_seed_losses *unrounded,
                                    size_t count) {
    baseline eager = measure_baseline(seeds, count);
    gs_convergence result = compare(seeds, count, &eager, 0);
    baseline exact = measure_baseline(unrounded, unrounded ? count : 0);
    if (exact.stable == 0 || overflowed(seeds, count) ||
        (says(&result, "same") && eager.bias == 0)) {
        return result;
    }
    gs_convergence second = compare(unrounded, count, &exact, exact.bias);
    if (says(&second, "undecided") || !says(&result, second.verdict)) {
        result.verdict = says(&second, "same") && is_within(&result, &eager) ? "same" : "undecided";
    }
    return result;
}

bool gs_convergence_needs_control(const gs_seed_losses *seed, double unrounded_eager) {
    baseline eager = measure_baseline(seed, 1);
    return eager.stable == 1 && isfinite(seed->candidate) &&
           fabs(seed->candidate - seed->eager) > eager.relevant &&
           fabs(unrounded_eager - seed->eager) > NEGLIGIBLE_SHARE_OF_LOSS * eager.scale;
}
