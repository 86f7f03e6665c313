#include "report/amend.h"

#include "check.h"
#include "report/query.h"
#include "report_support.h"

static void test_unfinished_work_keeps_only_a_fault(void) {
    static const char *const verdicts[] = {"pass", "warn", "inconclusive", "fault"};
    for (size_t i = 0; i < GS_COUNT(verdicts); i++) {
        gs_json *report = report_with("check", verdicts[i], "{}");
        gs_report_cut_short(doc, report, "stopped");
        bool fault = strcmp(verdicts[i], "fault") == 0;
        CHECK(gs_report_verdict(report) == (fault ? GRADSAN_FAULT : GRADSAN_INCONCLUSIVE));
        CHECK(gs_is(report, "reason", "stopped") == !fault);
        CHECK(!gs_json_get_bool(report, "complete", true));
    }
}

static void test_training_overrules_the_check(void) {
    static const struct {
        const char *checked, *members;
        gradsan_verdict verdict;
    } cases[] = {{"pass", "{'convergence': {'verdict': 'worse'}}", GRADSAN_FAULT},
                 {"fault", "{'convergence': {'verdict': 'same'}}", GRADSAN_FAULT},
                 {"warn", "{'convergence': {'verdict': 'same'}}", GRADSAN_WARN}};
    for (size_t i = 0; i < GS_COUNT(cases); i++) {
        gs_json *report = report_with("converge", cases[i].checked, cases[i].members);
        gs_report_conclude_training(doc, report);
        CHECK(gs_report_verdict(report) == cases[i].verdict);
    }
}

static void test_a_cure_that_blinds_a_check_is_unproven(void) {
    const gs_json *uncured = report_with(
        "check", "fault",
        "{'findings': [{'check': 'trace'}], 'checks': [{'name': 'trace', 'ran': true}]}");
    static const char *const cases[][2] = {
        {"{'checks': [{'name': 'trace', 'graph': 0, 'ran': true}]}", ""},
        {"{'checks': [{'name': 'trace', 'graph': 0}]}", "it keeps the trace check from running"},
        {"{'checks': [{'name': 'eager', 'ran': true}]}", "it leaves nothing compiled"}};
    for (size_t i = 0; i < GS_COUNT(cases); i++) {
        gs_json *report = report_with("check", "pass", cases[i][0]);
        gs_report_conclude_cure(doc, report, uncured);
        CHECK(gs_report_verdict(report) == (i ? GRADSAN_INCONCLUSIVE : GRADSAN_PASS));
        CHECK(!i || gs_is(report, "reason", cases[i][1]));
    }
}

static void test_a_note_is_added_once(void) {
    gs_json *report = report_with("check", "pass", "{}");
    gs_report_add_note(doc, report, "One.");
    gs_report_add_note(doc, report, "");
    gs_report_add_note(doc, report, "One.");
    CHECK(gs_json_count(gs_list(report, "notes")) == 1);
}

int main(void) {
    doc = gs_json_doc_new();
    test_unfinished_work_keeps_only_a_fault();
    test_training_overrules_the_check();
    test_a_cure_that_blinds_a_check_is_unproven();
    test_a_note_is_added_once();
    gs_json_doc_free(doc);
    return check_result();
}
