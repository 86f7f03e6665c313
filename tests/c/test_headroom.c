#include "check.h"
#include "judge/headroom.h"
#include "model/random.h"
#include "tensor/dtype.h"

static gs_exposure exposure_of(const double *sample, size_t count, bool exponential) {
    gs_exposure exposure;
    gs_measure_exposure(GRADSAN_BFLOAT16, sample, count, exponential, &exposure);
    return exposure;
}

static double to_bfloat16(double value) {
    int exponent = 0;
    double fraction = frexp(value, &exponent);
    return ldexp(rint(fraction * 256), exponent - 8);
}

static void test_the_noise_is_that_of_real_rounding(double offset) {
    enum { COUNT = 4096 };
    static double sample[COUNT];
    uint64_t state = 1;
    double squares = 0;
    for (int i = 0; i < COUNT; i++) {
        sample[i] = offset + 8 * gs_random_normal(&state);
        squares += pow(sample[i] - to_bfloat16(sample[i]), 2);
    }
    gs_exposure exposure = exposure_of(sample, COUNT, false);
    CHECK_NEAR(exposure.noise / sqrt(squares / COUNT), 1, 0.05);
    CHECK_NEAR(exposure.magnitude / hypot(offset, 8), 1, 0.05);
}

static void test_what_a_statistic_feels(void) {
    const double narrow[] = {99, 101};
    const double wide[] = {-10, 10};
    CHECK_NEAR(exposure_of(wide, 2, false).first_probe / exposure_of(narrow, 2, false).first_probe,
               10, 1e-9);
    CHECK(exposure_of(wide, 2, true).first_probe == exposure_of(narrow, 2, true).first_probe);
}

static void test_masks_are_left_out(void) {
    const double sample[] = {NAN, -INFINITY, INFINITY, -9984, -3e38, -3, 3};
    CHECK_NEAR(exposure_of(sample, 7, true).magnitude, 3, 1e-12);
    gs_exposure nothing = exposure_of(sample, 5, true);
    CHECK(nothing.magnitude == 0 && nothing.noise == 0 && nothing.first_probe == 0);
    CHECK(exposure_of(NULL, 0, false).first_probe == 0);
}

static double noise_at(double magnitude) {
    return GS_TYPICAL_ROUNDING * gs_unit_roundoff(GRADSAN_BFLOAT16) * magnitude;
}

/* A gradient whose error is a power of the noise, and is 5% at the magnitude `ruin`. */
static gs_probe probe(double noise, double ruin, double power) {
    return (gs_probe){noise, 0.05 * pow(noise / noise_at(ruin), power)};
}

static void test_a_power_law_is_recovered(double ruin, double power) {
    gs_exposure exposure = {8, noise_at(8), 0.25};
    gs_probe probes[2] = {probe(exposure.first_probe, ruin, power)};
    probes[1] = probe(gs_second_probe(&probes[0]), ruin, power);
    double now = probe(exposure.noise, ruin, power).error;
    CHECK_NEAR(gs_ruinous_magnitude(GRADSAN_BFLOAT16, &exposure, now, probes) / ruin, 1, 1e-6);
}

static void test_probes_that_tell_nothing(void) {
    gs_exposure exposure = {8, noise_at(8), 0.25};
    gs_probe deaf[2] = {{0.25, 0}};
    deaf[1].noise = gs_second_probe(&deaf[0]);
    CHECK(isfinite(deaf[1].noise) && deaf[1].noise > 0.25);
    CHECK(gs_ruinous_magnitude(GRADSAN_BFLOAT16, &exposure, 0, deaf) == INFINITY);
    double observed = gs_ruinous_magnitude(GRADSAN_BFLOAT16, &exposure, 0.005, deaf);
    CHECK(observed >= 80 && observed < 161);
    CHECK(gs_ruinous_magnitude(GRADSAN_BFLOAT16, &(gs_exposure){0}, 1e-9, deaf) == INFINITY);

    const gs_probe twins[2] = {{noise_at(300), 0.05}, {noise_at(300), 0.05}};
    CHECK_NEAR(gs_ruinous_magnitude(GRADSAN_BFLOAT16, &exposure, 0, twins), 300, 1e-6);
    CHECK(gs_second_probe(&(gs_probe){0.25, INFINITY}) > 0);
}

static void test_only_a_slight_error_is_estimated(void) {
    gs_probe latest = {.noise = 2, .error = 1e-4};
    CHECK(gs_estimate_error(&latest, 1) == 5e-5 && gs_estimate_error(&latest, 4) == 4e-4);
    CHECK(isnan(gs_estimate_error(&latest, 20)) && isnan(gs_estimate_error(&(gs_probe){0}, 1)));
}

int main(void) {
    test_only_a_slight_error_is_estimated();
    const double magnitudes[] = {30, 300, 3000};
    for (int i = 0; i < 3; i++) {
        test_the_noise_is_that_of_real_rounding(magnitudes[i] - 30);
        test_a_power_law_is_recovered(magnitudes[i], 1);
        test_a_power_law_is_recovered(magnitudes[i], 2);
    }
    test_what_a_statistic_feels();
    test_masks_are_left_out();
    test_probes_that_tell_nothing();
    CHECK(gs_headroom_is_short(0.002, 300) && gs_headroom_is_short(0.01, INFINITY));
    CHECK(!gs_headroom_is_short(1e-4, 1e5) && !gs_headroom_is_short(NAN, NAN));
    return check_result();
}
