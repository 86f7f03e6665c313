/* The running sums of a comparison, and the careful way to add to them: one element at a time,
 * right for every input. The fast kernels fall back on it. Shared with the CUDA kernel. */
#ifndef GS_STATS_SUMS_H
#define GS_STATS_SUMS_H

#include "stats/element.h"

/* The arithmetic that a pair of dtypes calls for. */
typedef enum gs_arithmetic {
    GS_SINGLE,  /* real floating dtypes, none wider than float32 */
    GS_DOUBLE,  /* any other real pair with a floating side */
    GS_COMPLEX, /* a side is complex */
    GS_DISCRETE /* integers and bool */
} gs_arithmetic;

/* fraction * 2^(GS_BIN_BITS * bin): a double with the range to hold the square of any other. */
typedef struct gs_wide {
    double fraction;
    int64_t bin;
} gs_wide;

#define GS_BIN_BITS 700
#define GS_BIN_UP 0x1p700
#define GS_BIN_DOWN 0x1p-700

typedef struct gs_sums {
    gs_wide value, reference, difference; /* sums of squares */
    gs_wide dot;
    double largest;   /* absolute difference */
    int64_t position; /* where it first is, in row-major order; meaningless if it is 0 */
    int64_t nan, inf, reference_nan, reference_inf, mismatches, unequal;
} gs_sums;

/* What a fast kernel returns: plain sums, which overflow, underflow or a NaN may have spoiled. */
typedef struct gs_quick_sums {
    double value, reference, difference, dot, largest;
} gs_quick_sums;

GS_SHARED gs_wide gs_wide_make(double fraction, int64_t bin) {
    gs_wide wide = {fraction, bin};
    return wide;
}

/* Picks the bin in which a product of two such numbers neither overflows nor underflows. */
GS_SHARED gs_wide gs_widen(double number) {
    if (fabs(number) > 0x1p350) {
        return gs_wide_make(number * GS_BIN_DOWN, 1);
    }
    return fabs(number) < 0x1p-350 ? gs_wide_make(number * GS_BIN_UP, -1) : gs_wide_make(number, 0);
}

GS_SHARED gs_wide gs_wide_add(gs_wide first, gs_wide second) {
    if (first.bin == second.bin) {
        return gs_wide_make(first.fraction + second.fraction, first.bin);
    }
    if (first.fraction == 0 || second.fraction == 0) {
        return second.fraction == 0 ? first : second;
    }
    gs_wide high = first.bin > second.bin ? first : second;
    gs_wide low = first.bin > second.bin ? second : first;
    /* Three bins or more below, nothing is left of a double. */
    int64_t apart = high.bin - low.bin;
    double next_scale = apart == 1 ? 1 : apart == 2 ? GS_BIN_DOWN : 0;
    return gs_wide_make(high.fraction + low.fraction * GS_BIN_DOWN * next_scale, high.bin);
}

GS_SHARED void gs_add_product(gs_wide *sum, gs_wide first, gs_wide second) {
    *sum =
        gs_wide_add(*sum, gs_wide_make(first.fraction * second.fraction, first.bin + second.bin));
}

GS_SHARED void gs_note_gap(gs_sums *sums, double gap, int64_t position) {
    if (gap > sums->largest || (gap == sums->largest && position < sums->position)) {
        sums->largest = gap;
        sums->position = position;
    }
}

GS_SHARED void gs_sums_merge(gs_sums *sums, const gs_sums *more) {
    sums->value = gs_wide_add(sums->value, more->value);
    sums->reference = gs_wide_add(sums->reference, more->reference);
    sums->difference = gs_wide_add(sums->difference, more->difference);
    sums->dot = gs_wide_add(sums->dot, more->dot);
    gs_note_gap(sums, more->largest, more->position);
    sums->nan += more->nan;
    sums->inf += more->inf;
    sums->reference_nan += more->reference_nan;
    sums->reference_inf += more->reference_inf;
    sums->mismatches += more->mismatches;
    sums->unequal += more->unequal;
}

GS_SHARED bool gs_is_finite(double number) {
    return fabs(number) <= 0x1.fffffffffffffp1023;
}

GS_SHARED bool gs_element_is_finite(gs_element element) {
    return gs_is_finite(element.real) && gs_is_finite(element.imaginary);
}

/* Float32 kernels round each difference. Every path rounds the largest one as they do, so that all
 * agree on it and on its position. */
GS_SHARED double gs_round_gap(double gap, gs_arithmetic arithmetic) {
    return arithmetic == GS_SINGLE && gap <= 0x1.fffffep127 ? (double)(float)gap : gap;
}

/* The absolute difference of two elements; 0 unless both are finite. */
GS_SHARED double gs_gap(gs_element value, gs_element reference, gs_arithmetic arithmetic) {
    if (!gs_element_is_finite(value) || !gs_element_is_finite(reference)) {
        return 0;
    }
    if (arithmetic == GS_COMPLEX) {
        return hypot(value.real - reference.real, value.imaginary - reference.imaginary);
    }
    if (arithmetic == GS_DISCRETE && (value.real < 0) == (reference.real < 0)) {
        return (double)(value.magnitude > reference.magnitude
                            ? value.magnitude - reference.magnitude
                            : reference.magnitude - value.magnitude);
    }
    return gs_round_gap(fabs(value.real - reference.real), arithmetic);
}

GS_SHARED void gs_add_component(gs_sums *sums, double value, double reference, double difference) {
    gs_wide wide_value = gs_widen(value);
    gs_wide wide_reference = gs_widen(reference);
    gs_wide wide_difference = gs_is_finite(difference)
                                  ? gs_widen(difference)
                                  : gs_wide_make(wide_value.fraction - wide_reference.fraction, 1);
    gs_add_product(&sums->value, wide_value, wide_value);
    gs_add_product(&sums->reference, wide_reference, wide_reference);
    gs_add_product(&sums->difference, wide_difference, wide_difference);
    gs_add_product(&sums->dot, wide_value, wide_reference);
}

GS_SHARED bool gs_same_infinity(double first, double second) {
    return first == second || (gs_is_finite(first) && gs_is_finite(second));
}

GS_SHARED void gs_count_nonfinite(gs_sums *sums, gs_element value, gs_element reference) {
    bool value_nan = isnan(value.real) || isnan(value.imaginary);
    bool reference_nan = isnan(reference.real) || isnan(reference.imaginary);
    sums->nan += value_nan;
    sums->inf += !value_nan && !gs_element_is_finite(value);
    sums->reference_nan += reference_nan;
    sums->reference_inf += !reference_nan && !gs_element_is_finite(reference);
    bool alike = gs_same_infinity(value.real, reference.real) &&
                 gs_same_infinity(value.imaginary, reference.imaginary);
    sums->mismatches += !(alike || (value_nan && reference_nan));
}

/* Adds a pair to all but `largest` and `position`, and returns its gap. */
GS_SHARED double gs_sums_add(gs_sums *sums, gs_element value, gs_element reference,
                             gs_arithmetic arithmetic) {
    if (!gs_element_is_finite(value) || !gs_element_is_finite(reference)) {
        gs_count_nonfinite(sums, value, reference);
        return 0;
    }
    double gap = gs_gap(value, reference, arithmetic);
    bool discrete = arithmetic == GS_DISCRETE;
    sums->unequal += discrete && gap != 0;
    gs_add_component(sums, value.real, reference.real,
                     discrete ? gap : value.real - reference.real);
    if (arithmetic == GS_COMPLEX) {
        gs_add_component(sums, value.imaginary, reference.imaginary,
                         value.imaginary - reference.imaginary);
    }
    return gap;
}

/* Whether a plain sum of `count` squares is finite, and so large that whatever underflowed in it
 * is below 2^-30 of it in float32, and nothing to speak of in float64. */
GS_SHARED bool gs_is_sound(double squares, int64_t count, bool in_float32) {
    return in_float32 ? squares >= 0x1p-120 * (double)count && squares <= 0x1p124
                      : squares >= 0x1p-700 && squares <= 0x1p900;
}

/* Adds sound quick sums to all but `largest` and `position`. */
GS_SHARED void gs_sums_add_quick(gs_sums *sums, const gs_quick_sums *quick) {
    sums->value = gs_wide_add(sums->value, gs_wide_make(quick->value, 0));
    sums->reference = gs_wide_add(sums->reference, gs_wide_make(quick->reference, 0));
    sums->difference = gs_wide_add(sums->difference, gs_wide_make(quick->difference, 0));
    sums->dot = gs_wide_add(sums->dot, gs_wide_make(quick->dot, 0));
}

#endif
