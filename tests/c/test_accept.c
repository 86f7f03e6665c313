#include "report_support.h"

#include "report/accept.h"
#include "report/query.h"

#define FINDING(verdict, file, line, source, tensors)                                              \
    "{'verdict': '" verdict "', 'mechanism': 'split-rounding', 'file': '" file "', 'line': " #line \
    ", 'source': '" source "', 'tensors': [" tensors "]}"
#define KNOWN FINDING("fault", "/a/net.py", 7, "y = f(x)", "'layers.0.w'")
#define WRONG(name, verdict)                                                                       \
    ", 'tensors': [{'name': '" name "', 'kind': 'gradient', 'verdict': '" verdict "'}]"

static const gs_json *known(void) {
    return gs_list(report_with("run", "fault", "{'findings': [" KNOWN "]}"), "findings");
}

static gs_json *judged(const char *members) {
    gs_json *report = report_with("run", "fault", members);
    gs_accept(doc, report, known());
    return report;
}

static void test_what_a_baseline_accepts(void) {
    static const struct {
        const char *members;
        int status;
    } ROWS[] = {
        {"{'findings': [" KNOWN "]}", 0},
        {"{'findings': [" FINDING("fault", "/b/net.py", 9, "  y=f(x)  # moved", "") "]}", 0},
        {"{'findings': [" FINDING("warn", "/a/net.py", 7, "y = f(x)", "") "]}", 0},
        {"{'findings': [" FINDING("fault", "/a/net.py", 7, "y = g(x)", "") "]}", 1},
        {"{'findings': [" FINDING("fault", "/a/head.py", 7, "y = f(x)", "") "]}", 1},
        {"{'findings': [" KNOWN ", " KNOWN "]}", 0},
        {"{'findings': [" KNOWN ", " FINDING("fault", "/a/net.py", 9, "y = f(x)", "") "]}", 1},
        {"{'findings': [" FINDING("fault", "net.py", 7, "y = f(x)", "'b'") "]" WRONG("b",
                                                                                     "fault") "}",
         1},
        {"{'findings': [" FINDING("fault", "net.py", 7, "y = f(x)", "'b'") "]" WRONG("b",
                                                                                     "warn") "}",
         0},
        {"{'findings': [" FINDING("fault", "net.py", 7, "y = f(x)",
                                  "'layers.12.w'") "]" WRONG("layers.12.w", "fault") "}",
         0},
        {"{'findings': [" KNOWN ", " FINDING("fault", "/b/net.py", 7, "y = f(x)", "") "]}", 1},
        {"{'findings': [" KNOWN "], 'doubt': 'A gap.'}", 3},
        {"{'findings': [" KNOWN "], 'complete': false}", 3}};
    for (size_t row = 0; row < GS_COUNT(ROWS); row++) {
        gs_json *report = judged(ROWS[row].members);
        CHECK(gs_report_exit_status(report, true) == ROWS[row].status);
        CHECK(gs_report_verdict(report) == GRADSAN_FAULT);
    }
}

static void test_a_warning_does_not_accept_the_fault_that_it_grows_into(void) {
    gs_json *old = report_with("run", "warn",
                               "{'findings': [" FINDING("warn", "net.py", 7, "y = f(x)", "") "]}");
    gs_json *report = report_with("run", "fault", "{'findings': [" KNOWN "]}");
    gs_accept(doc, report, gs_list(old, "findings"));
    CHECK(gs_standing_verdict(report) == GRADSAN_FAULT);
}

static void test_merging_keeps_what_an_accepted_fault_would_hide(void) {
    static const struct {
        const char *command, *verdict;
        gradsan_verdict standing;
    } ROWS[] = {{"run", "pass", GRADSAN_PASS},
                {"run", "inconclusive", GRADSAN_INCONCLUSIVE},
                {"diff", "fault", GRADSAN_FAULT}};
    for (size_t row = 0; row < GS_COUNT(ROWS); row++) {
        gs_json *both[] = {judged("{'findings': [" KNOWN "]}"),
                           report_with(ROWS[row].command, ROWS[row].verdict, "{}")};
        gs_accept(doc, both[1], known());
        CHECK(gs_json_count(gs_list(both[1], "gone")) == 1);
        gs_json *merged = gs_report_merge(doc, both, GS_COUNT(both));
        CHECK(gs_standing_verdict(merged) == ROWS[row].standing);
        CHECK(gs_json_count(gs_list(merged, "gone")) == 0);
    }
}

int main(void) {
    doc = gs_json_doc_new();
    test_what_a_baseline_accepts();
    test_a_warning_does_not_accept_the_fault_that_it_grows_into();
    test_merging_keeps_what_an_accepted_fault_would_hide();
    gs_json_doc_free(doc);
    return check_result();
}
