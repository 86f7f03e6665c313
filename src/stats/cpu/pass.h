/* The loop of every vector kernel. body.h includes it twice, with VECTOR as floats and as doubles.
 */

typedef struct TYPED(lane_sums) {
    VECTOR value, reference, difference, dot, largest;
} TYPED(lane_sums);

INLINE void TYPED(add)(TYPED(lane_sums) * sums, VECTOR value, VECTOR reference) {
    VECTOR difference = value - reference;
    sums->value = TYPED(fma)(value, value, sums->value);
    sums->reference = TYPED(fma)(reference, reference, sums->reference);
    sums->difference = TYPED(fma)(difference, difference, sums->difference);
    sums->dot = TYPED(fma)(value, reference, sums->dot);
    sums->largest = TYPED(max)(sums->largest, TYPED(abs)(difference));
}

INLINE void TYPED(merge)(TYPED(lane_sums) * sums, const TYPED(lane_sums) * more) {
    sums->value += more->value;
    sums->reference += more->reference;
    sums->difference += more->difference;
    sums->dot += more->dot;
    sums->largest = TYPED(max)(sums->largest, more->largest);
}

INLINE gs_quick_sums TYPED(add_lanes)(const TYPED(lane_sums) * sums) {
    gs_quick_sums total = {0};
    for (size_t lane = 0; lane < sizeof(VECTOR) / sizeof sums->dot[0]; lane++) {
        total.value += sums->value[lane];
        total.reference += sums->reference[lane];
        total.difference += sums->difference[lane];
        total.dot += sums->dot[lane];
        total.largest = sums->largest[lane] > total.largest ? sums->largest[lane] : total.largest;
    }
    return total;
}

/* Two sets of sums hide the latency of an addition. They start afresh every CHAIN steps, which
 * bounds the rounding error. */
INLINE gs_quick_sums TYPED(pass)(const char *value, gradsan_dtype value_dtype,
                                 const char *reference, gradsan_dtype reference_dtype,
                                 int64_t count) {
    TYPED(lane_sums) total = {0};
    const int64_t step = 2 * (int64_t)(sizeof(VECTOR) / sizeof total.dot[0]);
    for (int64_t steps = count / step; steps > 0; steps -= CHAIN) {
        TYPED(lane_sums) even = {0};
        TYPED(lane_sums) odd = {0};
        for (int64_t left = steps < CHAIN ? steps : CHAIN; left > 0; left--) {
            VECTOR values[2];
            VECTOR references[2];
            TYPED(load_two)(value, value_dtype, values);
            TYPED(load_two)(reference, reference_dtype, references);
            TYPED(add)(&even, values[0], references[0]);
            TYPED(add)(&odd, values[1], references[1]);
            value = advance(value, step, size_of(value_dtype));
            reference = advance(reference, step, size_of(reference_dtype));
        }
        TYPED(merge)(&even, &odd);
        TYPED(merge)(&total, &even);
    }
    return TYPED(add_lanes)(&total);
}
