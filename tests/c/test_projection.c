/* Projections in host memory, and what they tell of two tensors. */
#include "projection_cases.h"

enum { LARGE = 1 << 21, LONG_ROW = 1024, SALTS = 40 };

static float reference[LARGE], value[LARGE];

static gradsan_stats estimate(int64_t count, uint32_t salt) {
    gs_projection sums[2] = {0};
    gs_projected list[] = {{gradsan_vector(value, GRADSAN_FLOAT32, count), 0, {1}, &sums[0]},
                           {gradsan_vector(reference, GRADSAN_FLOAT32, count), 0, {1}, &sums[1]}};
    gradsan_stats stats = {0};
    CHECK(gs_project_list(list, 2, salt, NULL));
    gs_projection_stats(&sums[0], &sums[1], count, &stats);
    return stats;
}

/* Adds 1 to `count` elements that lie `stride` apart, and to the last one. */
static void check_distance(int64_t total, int64_t count, int64_t stride) {
    memcpy(value, reference, sizeof value);
    for (int64_t i = 0; i < count; i++) {
        value[total - 1 - i * stride] += 1;
    }
    double squares = 0;
    for (uint32_t salt = 0; salt < SALTS; salt++) {
        double deviation = estimate(total, salt).distance / sqrt((double)count) - 1;
        CHECK(fabs(deviation) < 0.19);
        squares += deviation * deviation;
    }
    CHECK(sqrt(squares / SALTS) < 0.06);
}

static void test_distances_are_kept(void) {
    for (int i = 0; i < LARGE; i++) {
        reference[i] = (float)random_below(64);
    }
    check_distance(LARGE, 1, 1);
    check_distance(LARGE / 8, LONG_ROW, 1);
    check_distance(LARGE / 8, LARGE / 8 / LONG_ROW, LONG_ROW);
    check_distance(LARGE / 8, LARGE / 8, 1);
}

static void test_a_small_tensor_is_kept_exactly(void) {
    gradsan_stats exact = {0};
    gradsan_view views[] = {gradsan_vector(value, GRADSAN_FLOAT32, GS_BUCKETS),
                            gradsan_vector(reference, GRADSAN_FLOAT32, GS_BUCKETS)};
    CHECK(gradsan_compare(&views[0], &views[1], &exact, NULL));
    CHECK(exact.error > 0 && is_close(estimate(GS_BUCKETS, 1).error, exact.error, 1e-6));
}

static void test_what_is_not_finite_is_counted(void) {
    memcpy(value, reference, sizeof value);
    value[5] = NAN;
    value[20000] = reference[20000] = INFINITY;
    gradsan_stats stats = estimate(30000, 0);
    CHECK(stats.nan == 1 && stats.inf == 1 && stats.reference_inf == 1);
    CHECK(stats.nonfinite_mismatches == 1 && stats.distance == reference[5]);
}

static void test_bad_pieces_are_refused(void) {
    gs_projection sum = {0};
    gs_projected piece = {gradsan_vector(value, GRADSAN_COMPLEX64, 4), 0, {1}, &sum};
    gradsan_error error = {0};
    CHECK(!gs_project_list(&piece, 1, 0, &error));
    CHECK_HAS(error.message, "real tensor");
    piece = (gs_projected){gradsan_vector(value, GRADSAN_FLOAT32, 4), 0, {0}, &sum};
    error = (gradsan_error){0};
    CHECK(!gs_project_list(&piece, 1, 0, &error));
    CHECK_HAS(error.message, "must differ");
}

int main(void) {
    project_list = gs_project_list;
    test_pieces_add_up_in_any_dtype_and_layout();
    test_distances_are_kept();
    test_a_small_tensor_is_kept_exactly();
    test_what_is_not_finite_is_counted();
    test_bad_pieces_are_refused();
    return check_result();
}
