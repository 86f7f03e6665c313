#include <stdlib.h>

#include "evidence.h"
#include "ledger/ledger.h"
#include "report/report.h"

#define FAULTY 0.5
#define DOUBTFUL 0.02

/* Holds all that the tests read back. */
static gs_json_doc *doc;

/* Frees the text. */
static gs_json *parse(char *text) {
    gs_json *value = text ? gs_json_parse(doc, text, strlen(text), NULL) : NULL;
    CHECK(value);
    free(text);
    return value;
}

static gs_ledger *checked_ledger(const char *command) {
    gs_ledger *ledger = gs_ledger_new(command, "case.py", NULL);
    gs_ledger_check(ledger, "backward", 0, true, NULL);
    return ledger;
}

/* Frees the ledger. */
static gs_json *finish(gs_ledger *ledger) {
    gs_json *report = parse(gs_ledger_report(ledger, NULL));
    gs_ledger_free(ledger);
    return report;
}

static gs_json *entry_of(const gs_json *report, const char *list, size_t index) {
    return gs_json_at(gs_json_get(report, list), index);
}

static size_t count_of(const gs_json *report, const char *list) {
    return gs_json_count(gs_json_get(report, list));
}

static bool says(const gs_json *entry, const char *key, const char *part) {
    return strstr(gs_json_get_string(entry, key, ""), part) != NULL;
}

static bool has(const gs_json *entry, const char *key, double number) {
    return gs_json_get_number(entry, key, NAN) == number;
}

typedef struct sight {
    double error; /* NaN for NaN on both sides */
    const char *name, *check, *more_keys;
    int graph, step;
    bool internal;
} sight;

/* Enters a comparison of one gradient, and returns the number of new findings. */
static size_t enter(gs_ledger *ledger, sight seen) {
    gs_comparison *comparison = gs_comparison_new(GRADSAN_BFLOAT16, GS_FLOOR_MEASURED);
    gradsan_stats stats = isnan(seen.error) ? compare_pairs(1, NAN, 1, NAN) : off_by(seen.error);
    gs_comparison_offer(comparison, gs_comparison_add(comparison, GRADSAN_FLOAT32, true), &stats);
    gs_comparison_judge(comparison, NULL);
    char context[512];
    (void)snprintf(context, sizeof context,
                   "{\"check\": \"%s\", \"graph\": %d, \"step\": %d, \"tensors\": [{\"name\": "
                   "\"%s\", \"kind\": \"gradient\", \"internal\": %s}]%s}",
                   seen.check ? seen.check : "backward", seen.graph, seen.step,
                   seen.name ? seen.name : "weight", seen.internal ? "true" : "false",
                   seen.more_keys ? seen.more_keys : "");
    size_t news = gs_json_count(parse(gs_ledger_enter(ledger, comparison, context, NULL)));
    gs_comparison_free(comparison);
    return news;
}
#define ENTER(ledger, ...) enter(ledger, (sight){.error = __VA_ARGS__})

static gradsan_verdict verdict_after(double error, const char *more_keys, const char *blocker) {
    gs_ledger *ledger = checked_ledger("check");
    ENTER(ledger, error, .more_keys = more_keys);
    if (blocker) {
        gs_ledger_mark_inconclusive(ledger, blocker);
    }
    return gs_report_verdict(finish(ledger));
}

static void test_the_verdict_on_the_whole(void) {
    CHECK(verdict_after(0, NULL, NULL) == GRADSAN_PASS);
    CHECK(verdict_after(DOUBTFUL, NULL, NULL) == GRADSAN_WARN);
    CHECK(verdict_after(FAULTY, NULL, NULL) == GRADSAN_FAULT);
    CHECK(verdict_after(NAN, NULL, NULL) == GRADSAN_INCONCLUSIVE);
    CHECK(verdict_after(NAN, ", \"lenient\": true", NULL) == GRADSAN_INCONCLUSIVE);
    CHECK(verdict_after(FAULTY, ", \"warn_only\": true", NULL) == GRADSAN_WARN);
    CHECK(verdict_after(FAULTY, ", \"cause\": null", NULL) == GRADSAN_FAULT);
    CHECK(verdict_after(0, NULL, "") == GRADSAN_INCONCLUSIVE);
    CHECK(verdict_after(DOUBTFUL, NULL, "It crashed.") == GRADSAN_INCONCLUSIVE);
    CHECK(verdict_after(FAULTY, NULL, "It crashed.") == GRADSAN_FAULT);
    CHECK(says(finish(gs_ledger_new("check", NULL, NULL)), "reason", "No check of the gradients"));
}

static void account(gs_ledger *ledger, int graph, const char *name, bool internal,
                    gs_coverage_status status) {
    char labels[128];
    (void)snprintf(labels, sizeof labels, "[{\"name\": \"%s\", \"internal\": %s}]", name,
                   internal ? "true" : "false");
    CHECK(gs_ledger_cover(ledger, graph, labels, status, NULL));
}

static gs_json *so_far(const gs_ledger *ledger) {
    return parse(gs_ledger_report(ledger, NULL));
}

static bool covers(const gs_json *report, const char *verdict, double judged, double gradients) {
    const gs_json *coverage = gs_json_get(report, "coverage");
    return says(report, "verdict", verdict) && has(coverage, "judged", judged) &&
           has(coverage, "gradients", gradients);
}

static void test_a_gradient_must_be_judged_in_each_graph_that_gives_it(void) {
    gs_ledger *ledger = checked_ledger("run");
    account(ledger, -1, "weight", false, GS_COVERAGE_TRUSTED);
    account(ledger, -1, "head", false, GS_COVERAGE_TRUSTED);
    ENTER(ledger, 0);
    CHECK(covers(so_far(ledger), "pass", 1, 2));
    account(ledger, 1, "weight", false, GS_COVERAGE_UNCHECKED);
    CHECK(covers(so_far(ledger), "inconclusive", 0, 2));
    gs_ledger_check(ledger, "backward", 1, false, "the device is full");
    account(ledger, 1, "weight", false, GS_COVERAGE_MEMORY);
    account(ledger, 1, "weight", false, GS_COVERAGE_UNCHECKED);
    gs_json *report = so_far(ledger);
    CHECK(says(report, "reason", "weight (the device is full). The check ran out of memory"));
    CHECK(says(entry_of(gs_json_get(report, "coverage"), "gaps", 0), "reason", "memory"));
    CHECK(has(gs_json_get(report, "coverage"), "graphs_judged", 1));
    ENTER(ledger, 0, .graph = 1);
    account(ledger, 1, "weight", false, GS_COVERAGE_TIME);
    ENTER(ledger, NAN, .graph = 1, .more_keys = ", \"lenient\": true");
    CHECK(!gs_ledger_cover(ledger, 0, "[", GS_COVERAGE_TIME, NULL));
    CHECK(covers(finish(ledger), "pass", 1, 2));
}

static void test_a_gradient_between_graphs_counts_while_it_is_left_out(void) {
    gs_ledger *ledger = checked_ledger("run");
    ENTER(ledger, 0, .name = "x", .internal = true);
    CHECK(covers(so_far(ledger), "pass", 1, 1));
    ENTER(ledger, 0);
    CHECK(covers(so_far(ledger), "pass", 1, 1));
    account(ledger, 1, "y", true, GS_COVERAGE_FAILED);
    CHECK(covers(finish(ledger), "inconclusive", 1, 2));
}

static void test_a_whole_step_vouches_only_for_the_graphs_that_it_names(void) {
    gs_ledger *ledger = checked_ledger("check");
    account(ledger, 0, "weight", false, GS_COVERAGE_UNREPEATABLE);
    account(ledger, 1, "x", true, GS_COVERAGE_UNREPEATABLE);
    ENTER(ledger, 0, .check = "eager");
    CHECK(covers(so_far(ledger), "inconclusive", 0, 2));
    ENTER(ledger, 0, .check = "eager", .more_keys = ", \"vouches_for\": [0]");
    CHECK(covers(so_far(ledger), "inconclusive", 1, 2));
    ENTER(ledger, 0, .check = "eager", .more_keys = ", \"vouches_for\": [0, 1]");
    CHECK(covers(finish(ledger), "pass", 1, 1));
}

static void test_ranks_count_a_gradient_once(void) {
    gs_json *ranks[3];
    for (int rank = 0; rank < 3; rank++) {
        gs_ledger *ledger = checked_ledger("run");
        ENTER(ledger, 0);
        ENTER(ledger, 0, .name = rank ? "later stage" : "first stage");
        account(ledger, -1, "head", false, GS_COVERAGE_TRUSTED);
        account(ledger, 1, "weight", false, rank == 2 ? GS_COVERAGE_TIME : GS_COVERAGE_JUDGED);
        ranks[rank] = finish(ledger);
    }
    gs_json *pair[2] = {gs_report_merge(doc, ranks, 2), ranks[2]};
    CHECK(covers(pair[0], "pass", 3, 4));
    const gs_json *all = gs_report_merge(doc, pair, 2), *coverage = gs_json_get(all, "coverage");
    CHECK(covers(all, "inconclusive", 2, 4));
    CHECK(has(coverage, "processes", 3) && has(coverage, "processes_judged", 2));
    pair[1] = gs_report_new(doc, "run", "case.py");
    CHECK(!gs_json_get(gs_report_merge(doc, pair, 2), "coverage"));
}

static void test_a_tensor_shows_its_worst_check(void) {
    gs_ledger *ledger = checked_ledger("check");
    ENTER(ledger, 0, .name = "hidden", .internal = true);
    ENTER(ledger, 0x1p-8, .check = "eager");
    ENTER(ledger, 0x1p-12, .step = 1);
    ENTER(ledger, 0x1p-10, .step = 2);
    ENTER(ledger, 0x1p-11, .step = 3);
    ENTER(ledger, FAULTY, .name = "saved", .check = "forward", .internal = true);
    gs_json *report = finish(ledger);
    const gs_json *weight = entry_of(report, "tensors", 0);
    CHECK(count_of(report, "tensors") == 2 &&
          says(entry_of(report, "tensors", 1), "name", "saved"));
    CHECK(says(weight, "check", "backward") && has(weight, "step", 2) &&
          has(weight, "error", 0x1p-10));
    CHECK_NEAR(gs_json_get_number(weight, "norm_ratio", 0), hypot(1, 0x1p-8), 1e-9);
}

static void test_one_cause_is_one_finding(void) {
    const char *here = ", \"cause\": {\"file\": \"a.py\", \"line\": 7}";
    const char *there = ", \"cause\": {\"file\": \"b.py\", \"line\": 7}";
    gs_ledger *ledger = checked_ledger("check");
    CHECK(ENTER(ledger, FAULTY, .more_keys = here) == 1);
    CHECK(ENTER(ledger, DOUBTFUL, .name = "bias", .step = 1) == 0);
    CHECK(ENTER(ledger, FAULTY, .graph = 1, .more_keys = here) == 0);
    CHECK(ENTER(ledger, FAULTY, .graph = -1, .check = "eager") == 0);
    CHECK(ENTER(ledger, FAULTY, .graph = 2, .more_keys = there) == 1);
    CHECK(ENTER(ledger, FAULTY, .graph = 3) == 1 && ENTER(ledger, FAULTY, .graph = 4) == 1);
    const gs_json *first = entry_of(finish(ledger), "findings", 0);
    CHECK(says(first, "file", "a.py") && has(first, "step", 0) && count_of(first, "tensors") == 2);
}

static void test_a_fault_after_a_warning_is_news(void) {
    gs_ledger *ledger = checked_ledger("run");
    CHECK(ENTER(ledger, DOUBTFUL, .step = 10) == 1 && ENTER(ledger, DOUBTFUL, .step = 20) == 0);
    CHECK(ENTER(ledger, FAULTY, .step = 30) == 1 && ENTER(ledger, FAULTY, .step = 40) == 0);
    ENTER(ledger, 0, .step = 50);
    gs_json *report = finish(ledger);
    const gs_json *first = entry_of(report, "findings", 0);
    CHECK(says(report, "verdict", "fault") && says(first, "verdict", "fault") &&
          has(first, "step", 30));
    CHECK(says(entry_of(report, "tensors", 0), "verdict", "fault"));
}

/* Enters a notable hazard, and returns the number that have begun to grow. */
static size_t enter_hazard(gs_ledger *ledger, int graph, int step, int line, double error) {
    char json[256];
    (void)snprintf(json, sizeof json,
                   "[{\"mechanism\": \"split-rounding\", \"node\": \"n%d\", \"file\": \"a.py\", "
                   "\"line\": %d, \"notable\": true, \"error\": %g}]",
                   line, line, error);
    return gs_json_count(parse(gs_ledger_hazards(ledger, graph, step, step / 2, json, NULL)));
}

static void test_a_long_run_stays_small(void) {
    enum { STEPS = 5000 };
    gs_ledger *ledger = checked_ledger("run");
    gs_ledger_mark_inconclusive(ledger, "first");
    for (int step = 0; step < STEPS; step++) {
        gs_ledger_check(ledger, "backward", 0, true, NULL);
        gs_ledger_note(ledger, "once");
        gs_ledger_mark_inconclusive(ledger, "later");
        ENTER(ledger, 0, .graph = 0, .step = step);
        ENTER(ledger, 0, .graph = 1, .step = step);
        enter_hazard(ledger, 0, step, 7, 0.001);
    }
    gs_json *report = finish(ledger);
    CHECK(has(entry_of(report, "checks", 0), "runs", STEPS + 1) && says(report, "reason", "first"));
    CHECK(count_of(report, "notes") == 1 && count_of(report, "tensors") == 1);
    CHECK(count_of(report, "hazards") == 1 &&
          count_of(entry_of(report, "hazards", 0), "history") < 500);
    size_t length = count_of(report, "history");
    CHECK(length < 700);
    for (int graph = 0; graph < 2; graph++) {
        const gs_json *last = entry_of(report, "history", length - 2 + (size_t)graph);
        CHECK(has(last, "graph", graph) && gs_json_get_number(last, "step", 0) > 0.95 * STEPS);
    }
    CHECK(!gs_series_takes(1000, 0, 0));
}

static void test_growth_is_announced_once(void) {
    gs_ledger *ledger = checked_ledger("run");
    const double errors[] = {0.0001, 0.001, 0.01, 0.03};
    for (int step = 0; step < 4; step++) {
        CHECK(enter_hazard(ledger, 0, step, 7, errors[step]) == (step == 2));
        CHECK(enter_hazard(ledger, 1, step, 7, 0.01) == 0);
    }
    gs_json *report = finish(ledger);
    const gs_json *hazard = entry_of(report, "hazards", 0);
    CHECK(has(hazard, "growing_since", 2) && has(hazard, "error", 0.03));
    CHECK(says(report, "verdict", "pass"));
}

static void test_three_hazards_of_different_lines_are_notable(void) {
    gs_ledger *ledger = checked_ledger("check");
    for (int line = 1; line <= 5; line++) {
        enter_hazard(ledger, 0, -1, line, 0.001 * line);
        enter_hazard(ledger, 1, -1, line, 0.001 * line);
    }
    gs_json *report = finish(ledger);
    CHECK(count_of(report, "hazards") == 10);
    for (int i = 0; i < 10; i++) {
        const gs_json *hazard = entry_of(report, "hazards", (size_t)i);
        int line = 5 - i / 2;
        CHECK(has(hazard, "line", line) && !gs_json_get(hazard, "history"));
        CHECK(gs_json_get_bool(hazard, "notable", false) == (line > 2 && i % 2 == 0));
    }
}

static void test_bad_input_changes_nothing(void) {
    gs_ledger *ledger = checked_ledger("check");
    gs_comparison *comparison = gs_comparison_new(GRADSAN_FLOAT32, GS_FLOOR_MEASURED);
    gs_comparison_declare(comparison, gs_comparison_add(comparison, GRADSAN_FLOAT32, true),
                          GRADSAN_FAULT, "missing");
    gs_comparison_judge(comparison, NULL);
    gradsan_error error = {0};
    CHECK(!gs_ledger_enter(ledger, comparison, "{\"tensors\": []}", &error) &&
          strstr(error.message, "label"));
    CHECK(!gs_ledger_enter(ledger, comparison, "{", &error) && error.status == GRADSAN_BAD_FORMAT);
    CHECK(!gs_ledger_hazards(ledger, 0, 0, 0, "[{}", NULL));
    gs_comparison_free(comparison);
    gs_json *report = finish(ledger);
    CHECK(says(report, "verdict", "pass") && count_of(report, "hazards") == 0);
}

static bool passes(const gs_ledger *ledger) {
    return says(parse(gs_ledger_report(ledger, NULL)), "verdict", "pass");
}

static void test_only_the_same_check_makes_up_for_an_unfinished_one(void) {
    gs_ledger *ledger = checked_ledger("run");
    gs_ledger_unfinished(ledger, "trace", 0, NULL, NULL, GS_COVERAGE_MEMORY, "no room");
    CHECK(passes(ledger));
    gs_ledger_unfinished(ledger, "forward", 0, NULL, "first", GS_COVERAGE_TIME, "too slow");
    gs_ledger_finished(ledger, "forward", 0, NULL, "second");
    gs_ledger_finished(ledger, "forward", 1, NULL, "first");
    gs_ledger_finished(ledger, "backward", 0, NULL, "first");
    CHECK(!passes(ledger));
    gs_ledger_finished(ledger, "forward", 0, NULL, "first");
    CHECK(passes(ledger));
    gs_ledger_unfinished(ledger, "step", -1, NULL, NULL, GS_COVERAGE_FAILED, "a crash");
    gs_ledger_step(ledger);
    CHECK(!passes(ledger));
    gs_ledger_step(ledger);
    CHECK(says(finish(ledger), "verdict", "pass"));
}

static void test_a_step_is_counted_once_in_any_order(void) {
    static const int64_t steps[] = {1, 0, 1, 2, 0, 500, 499, 500, 2, -1};
    gs_ledger *ledger = checked_ledger("run");
    gs_ledger_steps_seen(ledger, 600);
    for (size_t i = 0; i < GS_COUNT(steps); i++) {
        gs_ledger_step_checked(ledger, steps[i]);
    }
    for (int i = 0; i < 5000; i++) {
        gs_ledger_step(ledger); /* so often that the ledger is compacted */
    }
    const gs_json *counts = gs_json_get(gs_json_get(finish(ledger), "coverage"), "step_counts");
    CHECK(has(counts, "seen", 600) && has(counts, "checked", 5) &&
          has(counts, "last_checked", 500));
}

int main(void) {
    doc = gs_json_doc_new();
    test_the_verdict_on_the_whole();
    test_a_gradient_must_be_judged_in_each_graph_that_gives_it();
    test_a_gradient_between_graphs_counts_while_it_is_left_out();
    test_a_whole_step_vouches_only_for_the_graphs_that_it_names();
    test_ranks_count_a_gradient_once();
    test_a_tensor_shows_its_worst_check();
    test_one_cause_is_one_finding();
    test_a_fault_after_a_warning_is_news();
    test_a_long_run_stays_small();
    test_growth_is_announced_once();
    test_three_hazards_of_different_lines_are_notable();
    test_bad_input_changes_nothing();
    test_only_the_same_check_makes_up_for_an_unfinished_one();
    test_a_step_is_counted_once_in_any_order();
    gs_json_doc_free(doc);
    return check_result();
}
