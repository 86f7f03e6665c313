/* What a screen makes of a series of looks. */
#include "check.h"
#include "judge/screen.h"

enum { GRADIENTS = 6, MANY = 100000 };
#define FLOOR 0.004

typedef struct call {
    double errors[GRADIENTS]; /* 0 stands for an error of one floor */
    double floor, norm;       /* 0 for the usual */
    int64_t count, nans;      /* of the first gradient */
    bool is_slow;
} call;

static int8_t siftings[GRADIENTS];
static double first_error; /* that the first gradient's row has afterwards */

/* Returns the look that the call has had. */
static gs_look screen_call(gs_screen *screen, call next) {
    gs_look look = gs_screen_look(screen);
    gs_comparison *comparison = gs_comparison_new(GRADSAN_BFLOAT16, GS_FLOOR_SIMULATED);
    double floor = next.floor > 0 ? next.floor : FLOOR;
    for (int32_t i = 0; i < GRADIENTS; i++) {
        double norm = i == 0 && next.norm > 0 ? next.norm : 1;
        gradsan_stats stats = {.count = i == 0 && next.count ? next.count : MANY,
                               .norm = norm,
                               .reference_norm = norm,
                               .distance = floor};
        gs_comparison_add(comparison, GRADSAN_FLOAT32, true);
        if (look == GS_LOOK_FLOORS) {
            gs_comparison_widen(comparison, i, &stats);
        }
        stats.distance = next.errors[i] > 0 ? next.errors[i] * norm : floor;
        stats.nan = stats.nonfinite_mismatches = i == 0 ? next.nans : 0;
        gs_comparison_offer(comparison, i, &stats);
    }
    gs_screen_sift(screen, comparison, !next.is_slow, siftings);
    gs_comparison_judge(comparison, NULL);
    first_error = gs_comparison_error(comparison, 0);
    gs_comparison_free(comparison);
    return look;
}

static bool goes(gs_screen *screen, call next, gs_look look, gs_sifting sifting) {
    return screen_call(screen, next) == look && siftings[0] == (int8_t)sifting;
}

static gs_screen *settled_screen(bool may_overflow) {
    gs_screen *screen = gs_screen_new(GRADIENTS, may_overflow);
    CHECK(goes(screen, (call){0}, GS_LOOK_FLOORS, GS_SIFT_ENTER));
    return screen;
}

static void test_a_healthy_layer_seldom_needs_floors(void) {
    gs_screen *screen = settled_screen(false);
    int floors = 0;
    for (int i = 0; i < 100; i++) {
        floors += screen_call(screen, (call){0}) != GS_LOOK_QUICK;
        CHECK(siftings[0] == GS_SIFT_ENTER && !gs_screen_is_waiting(screen));
    }
    CHECK(floors == 7);
    gs_screen_free(screen);
}

static void test_a_floor_that_has_risen_costs_no_copies(void) {
    gs_screen *screen = settled_screen(false);
    call noisier = {.floor = 0.02};
    CHECK(goes(screen, noisier, GS_LOOK_QUICK, GS_SIFT_DOUBT) && gs_screen_is_waiting(screen));
    CHECK(goes(screen, noisier, GS_LOOK_FLOORS, GS_SIFT_ENTER));
    CHECK(goes(screen, noisier, GS_LOOK_QUICK, GS_SIFT_ENTER));
    gs_screen_free(screen);
}

/* Two roundings of one gradient are further apart than either is from the truth. */
static void test_a_noisy_gradient_is_doubted_only_near_the_bar_of_a_warning(void) {
    gs_screen *screen = gs_screen_new(GRADIENTS, false);
    CHECK(goes(screen, (call){.floor = 0.02}, GS_LOOK_FLOORS, GS_SIFT_ENTER));
    CHECK(goes(screen, (call){.floor = 0.02, .errors = {0.055}}, GS_LOOK_QUICK, GS_SIFT_ENTER));
    CHECK(goes(screen, (call){.floor = 0.02, .errors = {0.065}}, GS_LOOK_QUICK, GS_SIFT_DOUBT));
    gs_screen_free(screen);
}

static void test_an_error_is_confirmed_again_as_it_grows(void) {
    gs_screen *screen = settled_screen(false);
    call slight = {.errors = {0.02}}, gross = {.errors = {0.3}};
    CHECK(goes(screen, slight, GS_LOOK_QUICK, GS_SIFT_DOUBT));
    CHECK(goes(screen, slight, GS_LOOK_FLOORS, GS_SIFT_WAIT));
    CHECK(goes(screen, slight, GS_LOOK_COPIES, GS_SIFT_CONFIRM));
    gs_screen_confirm(screen, 0, GRADSAN_WARN, FLOOR);
    CHECK(goes(screen, slight, GS_LOOK_QUICK, GS_SIFT_ENTER));
    CHECK(goes(screen, gross, GS_LOOK_QUICK, GS_SIFT_DOUBT));
    CHECK(goes(screen, gross, GS_LOOK_FLOORS, GS_SIFT_WAIT));
    CHECK(goes(screen, gross, GS_LOOK_COPIES, GS_SIFT_CONFIRM));
    gs_screen_confirm(screen, 0, GRADSAN_FAULT, FLOOR);
    CHECK(goes(screen, (call){.errors = {3}}, GS_LOOK_QUICK, GS_SIFT_ENTER));
    gs_screen_free(screen);
}

static void test_an_excuse_never_hides_five_percent(void) {
    gs_screen *screen = settled_screen(false);
    call excused = {.errors = {0.035}};
    screen_call(screen, excused);
    screen_call(screen, excused);
    CHECK(goes(screen, excused, GS_LOOK_COPIES, GS_SIFT_CONFIRM));
    gs_screen_confirm(screen, 0, GRADSAN_PASS, FLOOR);
    CHECK(goes(screen, excused, GS_LOOK_QUICK, GS_SIFT_IGNORE));
    screen_call(screen, (call){.errors = {0.045}});
    CHECK(gs_screen_is_waiting(screen));
    gs_screen_free(screen);
}

static void test_the_worst_few_are_confirmed_first(void) {
    gs_screen *screen = settled_screen(false);
    call all = {.errors = {0.1, 0.6, 0.2, 0.5, 0.4, 0.3}, .is_slow = true};
    CHECK(goes(screen, all, GS_LOOK_QUICK, GS_SIFT_WAIT));
    for (int round = 0; round < 2; round++) {
        CHECK(screen_call(screen, all) == GS_LOOK_COPIES);
        for (int32_t i = 0; i < GRADIENTS; i++) {
            CHECK((siftings[i] == GS_SIFT_CONFIRM) == ((all.errors[i] < 0.25) == round));
            if (siftings[i] == GS_SIFT_CONFIRM) {
                gs_screen_confirm(screen, i, GRADSAN_FAULT, FLOOR);
            }
        }
    }
    CHECK(!gs_screen_is_waiting(screen));
    gs_screen_free(screen);
}

static void test_errors_that_come_and_go_get_copies_for_a_while(void) {
    gs_screen *screen = settled_screen(false);
    for (int lapse = 0; lapse < 2; lapse++) {
        CHECK(goes(screen, (call){.errors = {0.02}}, GS_LOOK_QUICK, GS_SIFT_DOUBT));
        CHECK(goes(screen, (call){0}, GS_LOOK_FLOORS, GS_SIFT_ENTER));
    }
    for (int look = 0; look < 4; look++) {
        CHECK(!gs_screen_is_waiting(screen) && screen_call(screen, (call){0}) == GS_LOOK_COPIES);
    }
    CHECK(gs_screen_look(screen) != GS_LOOK_COPIES);
    gs_screen_free(screen);
}

static void test_a_gradient_that_stays_noisy_is_no_warning(void) {
    gs_screen *screen = gs_screen_new(GRADIENTS, false);
    screen_call(screen, (call){.floor = 0.0005});
    CHECK(goes(screen, (call){.floor = 0.0005, .errors = {0.2}}, GS_LOOK_QUICK, GS_SIFT_WAIT));
    CHECK(goes(screen, (call){.floor = 0.0005, .errors = {0.005}}, GS_LOOK_COPIES, GS_SIFT_ENTER));
    CHECK(!gs_screen_is_waiting(screen));
    gs_screen_free(screen);
}

/* Whether one such call, and healthy ones after it, end in a warning. */
static bool warns_of(call once, bool may_overflow) {
    gs_screen *screen = gs_screen_new(GRADIENTS, may_overflow);
    call healthy = {.count = once.count};
    screen_call(screen, healthy);
    screen_call(screen, once);
    for (int i = 0; i < 10 && gs_screen_is_waiting(screen); i++) {
        screen_call(screen, healthy);
    }
    CHECK(!gs_screen_is_waiting(screen));
    gs_screen_free(screen);
    return siftings[0] == GS_SIFT_WARN;
}

static void test_what_does_not_recur(void) {
    CHECK(warns_of((call){.errors = {0.25}}, false));
    CHECK_NEAR(first_error, 0.25, 1e-9);
    CHECK(warns_of((call){.nans = 1}, false));
    CHECK(!warns_of((call){.nans = 1}, true));
    CHECK(!warns_of((call){.errors = {0.02}}, false));
    CHECK(!warns_of((call){.norm = 0.001}, false)); /* Its terms have cancelled. */
    CHECK(!warns_of((call){.errors = {0.25}, .count = 1}, false));
    CHECK(warns_of((call){.errors = {2}, .count = 1}, false));
}

int main(void) {
    test_a_healthy_layer_seldom_needs_floors();
    test_a_floor_that_has_risen_costs_no_copies();
    test_a_noisy_gradient_is_doubted_only_near_the_bar_of_a_warning();
    test_an_error_is_confirmed_again_as_it_grows();
    test_an_excuse_never_hides_five_percent();
    test_the_worst_few_are_confirmed_first();
    test_errors_that_come_and_go_get_copies_for_a_while();
    test_a_gradient_that_stays_noisy_is_no_warning();
    test_what_does_not_recur();
    return check_result();
}
