#include "check.h"
#include "search/cut.h"

/* 0 -> 1 -> 2 (a tuple) -> 3 -> 5, with 0 -> 4 -> 5 beside them and 6 apart. */
static const bool recorded[] = {true, true, false, true, true, true, true};
static const gs_read reads[] = {{1, 0}, {2, 1}, {3, 2}, {4, 0}, {5, 3}, {5, 4}};
static const gs_steps steps = {GS_COUNT(recorded), recorded, GS_COUNT(reads), reads};

static void test_the_order_follows_paths_that_turn(void) {
    const bool suspect[GS_COUNT(recorded)] = {[3] = true};
    const int64_t expected[] = {3, 5, 2, 4, 1, 0, 6};
    int64_t order[GS_COUNT(recorded)];
    CHECK(gs_cut_order(&steps, suspect, order, NULL));
    CHECK(memcmp(order, expected, sizeof order) == 0);
}

static void check_cut(const bool *wanted, const uint8_t *roles) {
    bool is_read[GS_COUNT(recorded)] = {0};
    for (size_t i = 0; i < GS_COUNT(reads); i++) {
        is_read[reads[i].source] |= roles[reads[i].reader] >= GS_CUT_INNER;
    }
    for (size_t step = 0; step < GS_COUNT(recorded); step++) {
        CHECK((roles[step] == GS_CUT_DROPPED) == (!wanted[step] && !is_read[step]));
        CHECK((roles[step] == GS_CUT_INPUT) == (!wanted[step] && is_read[step] && recorded[step]));
        CHECK((roles[step] == GS_CUT_OUTPUT) == (wanted[step] && !is_read[step] && recorded[step]));
    }
}

static void test_every_cut_is_a_program(void) {
    for (unsigned subset = 0; subset < 1U << GS_COUNT(recorded); subset++) {
        bool wanted[GS_COUNT(recorded)];
        uint8_t roles[GS_COUNT(recorded)];
        for (size_t step = 0; step < GS_COUNT(recorded); step++) {
            wanted[step] = (subset >> step) & 1U;
        }
        CHECK(gs_cut(&steps, wanted, roles, NULL));
        check_cut(wanted, roles);
    }
}

static void test_a_read_of_a_later_step_is_refused(void) {
    const gs_read forwards[] = {{1, 2}};
    const gs_steps wrong = {GS_COUNT(recorded), recorded, 1, forwards};
    uint8_t roles[GS_COUNT(recorded)];
    gradsan_error error = {0};
    CHECK(!gs_cut(&wrong, recorded, roles, &error));
    CHECK_HAS(error.message, "of step 2 by step 1");
}

int main(void) {
    test_the_order_follows_paths_that_turn();
    test_every_cut_is_a_program();
    test_a_read_of_a_later_step_is_refused();
    return check_result();
}
