#include "report_support.h"

#include "report/query.h"
#include "report/ranks.h"

static gs_json *rank_of(int rank, int world, const char *verdict) {
    gs_json *report = report_with("run", verdict, "{'coverage': {'processes': 1}}");
    gs_json_set_integer(doc, report, "rank", rank);
    if (world) {
        gs_json_set_integer(doc, report, "world_size", world);
    }
    return report;
}

static gs_json *merged(gs_json *a, gs_json *b) {
    gs_json *report = gs_report_merge(doc, (gs_json *[]){a, b}, b ? 2 : 1);
    gs_ranks_demand(doc, report);
    return report;
}

static double processes(const gs_json *report) {
    return gs_figure(gs_json_get(report, "coverage"), "processes");
}

static void test_a_job_can_be_merged_in_stages(void) {
    gs_json *one = merged(rank_of(1, 3, "warn"), NULL);
    CHECK(gs_report_verdict(one) == GRADSAN_INCONCLUSIVE && processes(one) == 3);
    CHECK_HAS(gs_words(one, "reason"), "ranks 0, 2 of 3 are missing");
    gs_json *two = merged(merged(one, NULL), rank_of(0, 3, "pass"));
    CHECK(gs_figure_at(gs_list(two, "missing_ranks"), 0) == 2 && processes(two) == 3);
    gs_json *all = merged(rank_of(2, 3, "pass"), two);
    CHECK(gs_report_verdict(all) == GRADSAN_WARN && processes(all) == 3);
    CHECK(!gs_has(all, "missing_ranks") && !gs_report_doubt(all));
}

static void test_no_other_report_stands_in_for_a_rank(void) {
    CHECK(gs_has(merged(rank_of(0, 2, "pass"), rank_of(0, 2, "pass")), "missing_ranks"));
    CHECK(gs_has(merged(rank_of(0, 2, "pass"), rank_of(1, 4, "pass")), "missing_ranks"));
}

static void test_a_fault_stays_one(void) {
    gs_json *report = merged(rank_of(0, 5000, "fault"), NULL);
    CHECK(gs_report_verdict(report) == GRADSAN_FAULT);
    char *text = rendered(report, GS_REPORT_TEXT);
    CHECK_HAS(text, "and 4991 more of 5000");
    free(text);
}

static void test_a_report_without_a_size_is_whole(void) {
    CHECK(gs_report_verdict(merged(rank_of(1, 0, "pass"), NULL)) == GRADSAN_PASS);
}

int main(void) {
    doc = gs_json_doc_new();
    test_a_job_can_be_merged_in_stages();
    test_no_other_report_stands_in_for_a_rank();
    test_a_fault_stays_one();
    test_a_report_without_a_size_is_whole();
    gs_json_doc_free(doc);
    return check_result();
}
