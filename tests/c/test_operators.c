/* The links of a pass, an update's error, and the gradients behind what nobody has judged. */
#include "check.h"
#include "ledger/facts.h"
#include "ledger/ledger.h"
#include "operators/faults.h"
#include "operators/links.h"
#include "operators/update.h"

#include <stdlib.h>

static void test_the_worst_link_on_any_way_counts(void) {
    /* 0 gives to 1 and 2, both give to 3, and only 1 gives to 4. */
    const int32_t edges[] = {2, 3, 1, 3, 0, 1, 0, 2, 1, 4};
    gs_link links[] = {{GS_COVERAGE_JUDGED, 0.1, 0.2},
                       {GS_COVERAGE_JUDGED, 0.3, 0.4},
                       {GS_COVERAGE_UNCHECKED, -1, 0},
                       {GS_COVERAGE_JUDGED, -1, 0},
                       {GS_COVERAGE_JUDGED, -1, 0}};
    CHECK(gs_links_spread(links, 5, edges, 5, NULL));
    CHECK(links[3].status == GS_COVERAGE_UNCHECKED);
    CHECK(links[4].status == GS_COVERAGE_JUDGED && links[4].error == 0.3 && links[4].floor == 0.4);
    CHECK(links[0].error == 0.1);
}

static void test_bad_edges_are_refused(void) {
    gs_link links[2] = {0};
    gradsan_error error;
    CHECK(!gs_links_spread(links, 2, (const int32_t[]){0, 2}, 1, &error));
    CHECK_HAS(error.message, "no node");
    CHECK(!gs_links_spread(links, 2, (const int32_t[]){0, 1, 1, 0}, 2, &error));
    CHECK_HAS(error.message, "cycle");
    CHECK(gs_links_spread(NULL, 0, NULL, 0, &error));
}

static gs_update update_of(double after, double exact, double plain, gradsan_dtype dtype) {
    gs_update update;
    gs_judge_update((const double[]){1, after, exact, plain}, 1, dtype, &update);
    return update;
}

static void test_an_update_is_wrong_only_beyond_rounding(void) {
    CHECK(update_of(1 + 0x1p-7, 1.005, 1 + 0x1p-7, GRADSAN_BFLOAT16).stats.distance == 0);
    gs_update skipped = update_of(1, 1.5, 1.5, GRADSAN_BFLOAT16);
    CHECK_NEAR(skipped.stats.distance / skipped.stats.reference_norm, 1, 0.05);
    CHECK(skipped.lost == 0);
    gs_update lost = update_of(1, 1.001, 1, GRADSAN_BFLOAT16);
    CHECK(lost.stats.distance == 0 && gs_loses_much(lost.lost, lost.size));
    CHECK(update_of(1, 1.001, 1.001, GRADSAN_FLOAT32).stats.distance > 0.0009);
    CHECK(update_of(NAN, 1.5, 1.5, GRADSAN_FLOAT16).stats.nonfinite_mismatches == 1);
    CHECK(update_of(NAN, 1.5, NAN, GRADSAN_FLOAT16).stats.nonfinite_mismatches == 0);
}

static void test_a_cause_names_its_operator(void) {
    char *cause =
        gs_operator_cause("operator-layout", NULL,
                          "{\"operator\":\"aten::f\",\"input\":\"x\",\"call\":\"%s\"}", NULL);
    CHECK_HAS(cause, "aten::f gives a gradient for x");
    CHECK_HAS(cause, "called with %s.");
    free(cause);
    CHECK(!gs_operator_cause("unknown", NULL, "{}", NULL));
}

#define OF_A_AND_B "\"gradients\":[{\"name\":\"a\"},{\"name\":\"b\"}]"
#define BEHIND_K "{\"fact\":\"Behind\",\"name\":\"K\",\"gradients\":[{\"name\":\"a\"}]"

/* Of a job in which a and b are judged, after these further facts. */
static char *report_after(const char *first, const char *second) {
    const char *const facts[] = {"{\"fact\":\"Coverage\",\"check\":\"operator\",\"ran\":true}",
                                 "{\"fact\":\"NotJudged\",\"status\":1," OF_A_AND_B "}", first,
                                 second};
    gs_ledger *ledger = gs_ledger_new("run", "", NULL);
    for (size_t i = 0; i < GS_COUNT(facts) && facts[i]; i++) {
        free(gs_ledger_enter_fact(ledger, facts[i], NULL));
    }
    char *report = gs_ledger_report(ledger, NULL);
    gs_ledger_free(ledger);
    return report;
}

static void test_what_lies_behind_a_kernel(void) {
    static const char *const CASES[][4] = {
        {BEHIND_K "}", NULL, "\"inconclusive\"", "--trust K"},
        {BEHIND_K ",\"reason\":\"why\"}", NULL, "\"left_out\":{\"a\":\"opaque\"}", "K (why)"},
        {BEHIND_K ",\"is_trusted\":true}", NULL, "\"verdict\":\"pass\"", "\"a\":\"trusted\""},
        {BEHIND_K "}", "{\"fact\":\"KernelJudged\",\"name\":\"K\",\"excuse\":\"flat\"}",
         "\"verdict\":\"pass\"", "\"judged\":2"},
        {"{\"fact\":\"Trainable\",\"gradients\":[{\"name\":\"a\"},{\"name\":\"c\"}]}", NULL,
         "\"verdict\":\"pass\"", "\"without_gradient\":[\"c\"]"}};
    for (size_t i = 0; i < GS_COUNT(CASES); i++) {
        char *report = report_after(CASES[i][0], CASES[i][1]);
        CHECK_HAS(report, CASES[i][2]);
        CHECK_HAS(report, CASES[i][3]);
        free(report);
    }
}

int main(void) {
    test_the_worst_link_on_any_way_counts();
    test_bad_edges_are_refused();
    test_an_update_is_wrong_only_beyond_rounding();
    test_a_cause_names_its_operator();
    test_what_lies_behind_a_kernel();
    return check_result();
}
