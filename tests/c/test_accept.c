#include "report_support.h"

#include "report/accept.h"
#include "report/known.h"
#include "report/query.h"

#include <math.h>

#define FINDING(verdict, file, line, source, tensors)                                              \
    "{'verdict': '" verdict "', 'mechanism': 'split-rounding', 'file': '" file "', 'line': " #line \
    ", 'source': '" source "', 'tensors': [" tensors "]}"
#define KNOWN FINDING("fault", "/a/net.py", 7, "y = f(x)", "'layers.0.w'")
#define WRONG(name, verdict)                                                                       \
    ", 'tensors': [{'name': '" name "', 'kind': 'gradient', 'verdict': '" verdict "'}]"

static const gs_json *known(void) {
    return gs_known_findings(doc, report_with("run", "fault", "{'findings': [" KNOWN "]}"));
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
    gs_accept(doc, report, gs_known_findings(doc, old));
    CHECK(gs_unaccepted_verdict(report) == GRADSAN_FAULT);
}

static void test_merging_keeps_what_an_accepted_fault_would_hide(void) {
    static const struct {
        const char *command, *verdict;
        gradsan_verdict unaccepted;
    } ROWS[] = {{"run", "pass", GRADSAN_PASS},
                {"run", "inconclusive", GRADSAN_INCONCLUSIVE},
                {"diff", "fault", GRADSAN_FAULT}};
    for (size_t row = 0; row < GS_COUNT(ROWS); row++) {
        gs_json *both[] = {judged("{'findings': [" KNOWN "]}"),
                           report_with(ROWS[row].command, ROWS[row].verdict, "{}")};
        gs_accept(doc, both[1], known());
        CHECK(gs_json_count(gs_list(both[1], "gone")) == 1);
        gs_json *merged = gs_report_merge(doc, both, GS_COUNT(both));
        CHECK(gs_unaccepted_verdict(merged) == ROWS[row].unaccepted);
        CHECK(gs_json_count(gs_list(merged, "gone")) == 0);
    }
}

/* With one finding, of the tensor `wrong`. The tensor `sound`, if not NULL, passes. */
static gs_json *with_error(const char *wrong, double error, const char *sound) {
    gs_json *report = report_with(
        "run", "fault",
        "{'findings': [" FINDING("fault", "net.py", 7, "y = f(x)", "") "]" WRONG("", "fault") "}");
    gs_json *tensors = gs_list(report, "tensors"), *tensor = gs_json_at(tensors, 0);
    gs_json_push(doc, gs_list(gs_json_at(gs_list(report, "findings"), 0), "tensors"),
                 gs_json_string(doc, wrong));
    gs_json_set_string(doc, tensor, "name", wrong);
    gs_json_set_number(doc, tensor, "error", error);
    if (sound) {
        tensor = gs_json_push(doc, tensors, gs_json_copy(doc, tensor));
        gs_json_set_string(doc, tensor, "name", sound);
        gs_json_set_string(doc, tensor, "verdict", "pass");
    }
    return report;
}

/* The baseline goes through JSON, as on its way to a job's processes. */
static bool accepts(const gs_json *old, gs_json *report) {
    char *text = gs_json_dump(doc, gs_known_findings(doc, old), NULL);
    gs_accept(doc, report, gs_json_parse(doc, text, strlen(text), NULL));
    free(text);
    return gs_unaccepted_verdict(report) == GRADSAN_PASS;
}

static void test_an_error_may_wander_but_not_soar(void) {
    static const struct {
        double before, now;
        bool accepted;
    } ROWS[] = {{0.02, 0.011, true},     {0.02, 0.09, true},        {0.002, 0.02, true},
                {0.02, 2, false},        {0.3, 2, false},           {0.002, 0.2, false},
                {0.02, INFINITY, false}, {1e9, (double)NAN, false}, {INFINITY, INFINITY, true},
                {INFINITY, 0.5, true}};
    for (size_t row = 0; row < GS_COUNT(ROWS); row++) {
        gs_json *report = with_error("0.weight", ROWS[row].now, NULL);
        CHECK(accepts(with_error("0.weight", ROWS[row].before, NULL), report) ==
              ROWS[row].accepted);
        CHECK(gs_has(report, "notes") != ROWS[row].accepted);
    }
}

static void test_a_block_repeats_and_its_layers_differ(void) {
    static const struct {
        const char *before, *sound, *now;
        bool accepted;
    } ROWS[] = {{"0.weight", NULL, "2.weight", false},
                {"0.weight", NULL, "0.bias", false},
                {"fc1.weight", NULL, "fc2.weight", false},
                {"net.0.weight", "net.2.weight", "net.2.weight", false},
                {"net.0.weight", "net.2.weight", "net.4.weight", false},
                {"h.0.mlp.0.weight", "h.0.mlp.2.weight", "h.1.mlp.2.weight", false},
                {"h.0.mlp.0.weight", "h.0.mlp.2.weight", "h.11.mlp.0.weight", true},
                {"h.0.attn.weight", "h.1.attn.weight", "h.1.attn.weight", true},
                {"0.attn.weight", NULL, "1.attn.weight", true},
                {"layer_0.fc1.weight", NULL, "layer_1.fc1.weight", true},
                {"layers.0.weight", "head.weight", "layers.1.weight", true},
                {"primals_1 (graph 0)", NULL, "primals_3 (graph 2)", true}};
    for (size_t row = 0; row < GS_COUNT(ROWS); row++) {
        const gs_json *old = with_error(ROWS[row].before, 0.02, ROWS[row].sound);
        CHECK(accepts(old, with_error(ROWS[row].now, 0.02, NULL)) == ROWS[row].accepted);
        CHECK(!accepts(old, with_error(ROWS[row].now, 2, NULL)));
    }
}

static void test_the_worst_rank_counts_on_both_sides(void) {
    gs_json *ranks[] = {with_error("w", 0.02, NULL), with_error("w", 2, NULL)};
    gs_json *both = gs_report_merge(doc, ranks, GS_COUNT(ranks));
    CHECK(gs_json_count(gs_known_findings(doc, both)) == 1);
    CHECK(accepts(both, ranks[1]) && !accepts(ranks[0], both));
}

int main(void) {
    doc = gs_json_doc_new();
    test_what_a_baseline_accepts();
    test_a_warning_does_not_accept_the_fault_that_it_grows_into();
    test_merging_keeps_what_an_accepted_fault_would_hide();
    test_an_error_may_wander_but_not_soar();
    test_a_block_repeats_and_its_layers_differ();
    test_the_worst_rank_counts_on_both_sides();
    gs_json_doc_free(doc);
    return check_result();
}
