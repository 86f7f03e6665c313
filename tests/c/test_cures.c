#include "check.h"
#include "judge/cures.h"

enum { PIN, PASSES, KERNELS, AUTOCAST, UNCOMPILED, AOT_EAGER, COUNT };

static const gs_cure TABLE[COUNT] = {
    {"split-rounding tie-mask", "codegen", true, false, true, GS_CURE_UNTRIED, NAN, NAN, NAN},
    {"", "pass", false, false, true, GS_CURE_UNTRIED, NAN, NAN, NAN},
    {"", "codegen", false, false, true, GS_CURE_UNTRIED, NAN, NAN, NAN},
    {"backward-autocast", "aot", false, false, true, GS_CURE_UNTRIED, NAN, NAN, NAN},
    {"", " aot  pass codegen ", false, false, true, GS_CURE_UNTRIED, NAN, NAN, NAN},
    {"", "pass codegen", true, true, false, GS_CURE_UNTRIED, NAN, NAN, NAN}};

/* `outcomes` has a letter for each cure: works, fails or unclear. `order` has a digit for each. */
static bool tries(const char *mechanisms, const char *stages, gs_effort effort,
                  const char *outcomes, const char *order) {
    gs_cure cures[COUNT];
    memcpy(cures, TABLE, sizeof cures);
    for (; *order; order++) {
        int32_t next = gs_next_cure(cures, COUNT, mechanisms, stages, effort);
        if (next != *order - '0') {
            return false;
        }
        cures[next].outcome = outcomes[next] == 'w' ? GS_CURE_WORKS : GS_CURE_FAILS;
        cures[next].outcome = outcomes[next] == 'u' ? GS_CURE_UNCLEAR : cures[next].outcome;
    }
    return gs_next_cure(cures, COUNT, mechanisms, stages, effort) == -1;
}

static void test_the_likeliest_comes_first(void) {
    CHECK(tries("backward-autocast", "", GS_EFFORT_SEVERAL, "fffwwf", "3054"));
    CHECK(tries("backward-auto", "", GS_EFFORT_FIRST, "ffffff", "05"));
    CHECK(tries("", "codegen", GS_EFFORT_SEVERAL, "fffffu", "052413"));
}

static void test_removing_stages_is_evidence(void) {
    CHECK(tries("", "", GS_EFFORT_SEVERAL, "fffffw", "051243"));
    CHECK(tries("", "", GS_EFFORT_SEVERAL, "ffffff", "053412"));
    CHECK(tries("", "", GS_EFFORT_SEVERAL, "fffffu", "051234"));
}

static void test_the_effort_decides_when_to_stop(void) {
    CHECK(tries("backward-autocast", "", GS_EFFORT_REQUIRED, "wwwwww", "05"));
    CHECK(tries("tie-mask", "", GS_EFFORT_FIRST, "wwwwww", "0"));
    CHECK(tries("tie-mask", "", GS_EFFORT_SEVERAL, "wwwwww", "051"));
    CHECK(tries("tie-mask", "", GS_EFFORT_SEVERAL, "wffffw", "05124"));
    CHECK(tries("tie-mask", "", GS_EFFORT_ALL, "wwwwww", "051243"));
    CHECK(gs_next_cure(TABLE, 0, "", "", GS_EFFORT_ALL) == -1);
}

static void set_time(gs_cure *cure, double ratio, double reach) {
    cure->ratio = ratio;
    cure->low = ratio - reach;
    cure->high = ratio + reach;
}

static void test_the_cheapest_is_recommended(void) {
    gs_cure cures[COUNT];
    memcpy(cures, TABLE, sizeof cures);
    cures[PIN].outcome = GS_CURE_FAILS;
    set_time(&cures[PIN], 0.5, 0.01);
    CHECK(gs_recommend_cure(cures, COUNT) == -1);

    cures[KERNELS].outcome = cures[UNCOMPILED].outcome = cures[AOT_EAGER].outcome = GS_CURE_WORKS;
    CHECK(gs_recommend_cure(cures, COUNT) == KERNELS);
    set_time(&cures[UNCOMPILED], 1.1, 0.02);
    CHECK(gs_recommend_cure(cures, COUNT) == UNCOMPILED);
    set_time(&cures[KERNELS], 1.2, 0.02);
    CHECK(gs_recommend_cure(cures, COUNT) == UNCOMPILED);
    set_time(&cures[KERNELS], 1.12, 0.02);
    CHECK(gs_recommend_cure(cures, COUNT) == KERNELS);
    set_time(&cures[AOT_EAGER], 1.07, 0.02);
    CHECK(gs_recommend_cure(cures, COUNT) == UNCOMPILED);
    set_time(&cures[AOT_EAGER], 0.9, 0.02);
    CHECK(gs_recommend_cure(cures, COUNT) == AOT_EAGER);
}

int main(void) {
    test_the_likeliest_comes_first();
    test_removing_stages_is_evidence();
    test_the_effort_decides_when_to_stop();
    test_the_cheapest_is_recommended();
    return check_result();
}
