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
    CHECK(!gs_has(all, "missing_ranks") && !gs_report_blocker(all));
}

static void test_no_other_report_stands_in_for_a_rank(void) {
    CHECK(gs_has(merged(rank_of(0, 2, "pass"), rank_of(0, 2, "pass")), "missing_ranks"));
    CHECK(gs_has(merged(rank_of(0, 2, "pass"), rank_of(1, 4, "pass")), "missing_ranks"));
}

static gs_json *in_job(int rank, const char *job) {
    gs_json *report = rank_of(rank, 2, "pass");
    gs_json_set_string(doc, report, "job", job);
    return report;
}

static gs_json *whole(const char *job) {
    return merged(in_job(0, job), in_job(1, job));
}

static void test_the_ranks_of_two_jobs_do_not_add_up(void) {
    gs_json *mixed = merged(in_job(0, "new"), in_job(1, "old"));
    CHECK_HAS(gs_words(mixed, "reason"), "of 2 jobs");
    CHECK(gs_report_verdict(mixed) == GRADSAN_INCONCLUSIVE && !gs_has(mixed, "job"));
    CHECK(gs_has(merged(in_job(0, "new"), in_job(1, NULL)), "missing_ranks"));
    CHECK(gs_has(merged(whole("old"), in_job(0, "new")), "missing_ranks"));
    CHECK(gs_is(whole("new"), "job", "new") && gs_is(whole("new"), "verdict", "pass"));
    CHECK(gs_is(merged(whole("old"), whole("new")), "verdict", "pass"));
    CHECK(gs_is(merged(in_job(0, NULL), rank_of(1, 2, "pass")), "verdict", "pass"));
}

static void test_a_process_may_be_a_rank_of_two_jobs(void) {
    gs_json *leader = report_with("run", "pass",
                                  "{'rank': 0, 'world_size': 2, 'job': 'b', 'other_jobs': "
                                  "[{'job': 'a', 'rank': 0, 'world_size': 2}]}");
    gs_json *two = merged(leader, in_job(1, "a"));
    CHECK(gs_figure_at(gs_list(two, "missing_ranks"), 0) == 1);
    CHECK(gs_is(merged(two, in_job(1, "b")), "verdict", "pass"));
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
    test_the_ranks_of_two_jobs_do_not_add_up();
    test_a_process_may_be_a_rank_of_two_jobs();
    test_a_fault_stays_one();
    test_a_report_without_a_size_is_whole();
    gs_json_doc_free(doc);
    return check_result();
}
