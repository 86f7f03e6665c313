#include "report/survey.h"

#include "check.h"
#include "report/query.h"
#include "report_support.h"

static gs_json *audit_of(const char *entries, const gs_json *baseline) {
    gs_text members = {0};
    gs_text_format(&members, "{'environment': {'device': 'cpu'}, 'audit': [%s]}", entries);
    gs_json *results = report_with("audit", "pass", members.data);
    gs_text_free(&members);
    return gs_survey_conclude(doc, results, baseline);
}

static void test_only_what_the_baseline_lacks_is_new(void) {
    const char *entries =
        "{'id': 'kept', 'status': 'present'}, {'id': 'back', 'status': 'present'},"
        "{'id': 'added', 'status': 'present'}, {'id': 'gone', 'status': 'absent'},"
        "{'id': 'crashed', 'status': 'inconclusive'}";
    const gs_json *baseline =
        report_with("audit", "fault",
                    "{'environment': {'device': 'cuda'}, 'complete': false, 'audit': ["
                    "{'id': 'gone', 'status': 'present'}, {'id': 'back', 'status': 'absent'},"
                    "{'id': 'kept', 'status': 'present'}]}");
    const gs_json *report = audit_of(entries, baseline);
    const bool expected[] = {false, true, true, false, false};
    for (size_t i = 0; i < GS_COUNT(expected); i++) {
        const gs_json *entry = gs_json_at(gs_list(report, "audit"), i);
        CHECK(gs_json_get_bool(entry, "new", !expected[i]) == expected[i]);
    }
    CHECK(gs_report_exit_status(report, false) == 1);
    char *text = rendered(report, GS_REPORT_TEXT);
    CHECK_HAS(text, "Gone since the baseline: gone");
    CHECK_HAS(text, "Not ruled out as new: crashed");
    CHECK_HAS(text, "another device: cuda");
    CHECK_HAS(text, "The baseline is partial");
    free(text);

    const gs_json *alone = audit_of(entries, NULL);
    CHECK(gs_report_verdict(alone) == GRADSAN_FAULT && gs_report_exit_status(alone, true) == 0);
    /* The entry that crashed could be new. Without it, nothing is. */
    CHECK(gs_report_exit_status(audit_of(entries, alone), true) == 3);
    CHECK(gs_report_exit_status(audit_of("{'id': 'kept', 'status': 'present'}", alone), true) == 0);
}

static void test_the_verdict_is_the_worst_entrys(void) {
    static const struct {
        const char *members;
        gradsan_verdict verdict;
    } cases[] = {
        {"{'audit': [{'status': 'absent'}, {'status': 'not-applicable'}]}", GRADSAN_PASS},
        {"{'audit': [{'status': 'not-applicable'}]}", GRADSAN_INCONCLUSIVE},
        {"{'audit': [{'status': 'absent'}, {'status': 'inconclusive'}]}", GRADSAN_INCONCLUSIVE},
        {"{'audit': [{'status': 'absent'}], 'sweep': [{'verdict': 'fault'}]}", GRADSAN_FAULT},
        {"{'versions': [{'verdict': 'pass'}, {'verdict': 'pass'}]}", GRADSAN_PASS},
        {"{'versions': [{'verdict': 'pass'}, {'error': 'broken'}]}", GRADSAN_INCONCLUSIVE},
        {"{'versions': [{'verdict': 'inconclusive'}, {'verdict': 'warn'}]}", GRADSAN_INCONCLUSIVE},
        {"{'versions': [{'verdict': 'fault'}, {'verdict': 'warn'}]}", GRADSAN_FAULT}};
    for (size_t i = 0; i < GS_COUNT(cases); i++) {
        const gs_json *report =
            gs_survey_conclude(doc, report_with("audit", "warn", cases[i].members), NULL);
        CHECK(gs_report_verdict(report) == cases[i].verdict);
        CHECK(gs_has(report, "reason") == (cases[i].verdict == GRADSAN_INCONCLUSIVE));
    }
}

static void test_the_sweep_counts_programs(void) {
    char *text = rendered(
        report_with(
            "audit", "fault",
            "{'sweep': [{'producer': 'a', 'offset': 0, 'verdict': 'pass'},"
            "{'producer': 'a', 'offset': 1000, 'verdict': 'fault'},"
            "{'producer': 'a', 'offset': 100, 'verdict': 'fault'},"
            "{'producer': 'b', 'offset': 0, 'verdict': 'inconclusive', 'reason': 'oops'}]}"),
        GS_REPORT_TEXT);
    CHECK_HAS(text, "in 1 of 2 programs, from offset 100\n");
    CHECK_HAS(text, "Inconclusive: oops");
    free(text);
}

int main(void) {
    doc = gs_json_doc_new();
    test_only_what_the_baseline_lacks_is_new();
    test_the_verdict_is_the_worst_entrys();
    test_the_sweep_counts_programs();
    gs_json_doc_free(doc);
    return check_result();
}
