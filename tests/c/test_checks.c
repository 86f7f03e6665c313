#include "judge/causes.h"
#include "judge/kernel_faults.h"
#include "judge/ladder.h"
#include "judge/left_out.h"
#include "judge/wording.h"
#include "ledger/facts.h"
#include "ledger/graphs.h"
#include "ledger/ledger.h"
#include "render/kernel_script.h"
#include "render/suite.h"
#include "report/metrics.h"
#include "report/query.h"
#include "report_support.h"

/* JSON that is written with ' for ". */
static const char *json(const char *text) {
    char *kept = gs_json_keep(doc, text, strlen(text));
    for (char *quote = kept; (quote = strchr(quote, '\''));) {
        *quote = '"';
    }
    return kept;
}

/* These free the text. */
static const char *take(char *text) {
    const char *kept = CHECK(text) && text ? gs_json_keep(doc, text, strlen(text)) : "";
    free(text);
    return kept;
}

static gs_json *parse(char *text) {
    return gs_json_argument(doc, take(text));
}

static gs_json *finish(gs_ledger *ledger) {
    gs_json *report = parse(gs_ledger_report(ledger, NULL));
    gs_ledger_free(ledger);
    return report;
}

static bool is_enough(const char *command, const char *check) {
    gs_ledger *ledger = gs_ledger_new(command, "case.py", NULL);
    gs_ledger_check(ledger, check, -1, true, NULL);
    return gs_is(finish(ledger), "verdict", "pass");
}

static void test_the_table(void) {
    CHECK(is_enough("run", "backward") && is_enough("run", "kernel") &&
          is_enough("check", "eager"));
    CHECK(!is_enough("run", "trace") && !is_enough("run", "step") &&
          !is_enough("check", "forward"));
    CHECK(!is_enough("check", "of a later release"));
    const gs_json *rows = parse(gs_checks_json(NULL));
    for (size_t i = 0; i < gs_json_count(rows); i++) {
        const gs_check *check = gs_check_named(gs_json_key_at(rows, i));
        CHECK(*check->name && !check->python == !check->moment &&
              !check->python == !check->against);
    }
}

static const char *kernel_after(const char *keys) {
    gs_ledger *ledger = gs_ledger_new("run", "train.py", NULL);
    const char *fact = gs_json_format(
        doc, "{'fact': 'KernelJudged', 'check': 'kernel', 'name': 'Cube', 'optimizer_step': 0, %s}",
        keys);
    parse(gs_ledger_enter_fact(ledger, json(fact), NULL));
    const gs_json *kernels = gs_json_get(gs_json_get(finish(ledger), "coverage"), "kernels");
    return gs_json_get_string(kernels, "Cube", "judged");
}

static void test_kernels(void) {
    CHECK_HAS(kernel_after("'gradients': [{'name': 'x'}]"), "judged");
    CHECK_HAS(kernel_after("'gradients': [{'name': 'x'}], 'untold': 'y'"), "a large error for y");
    CHECK_HAS(kernel_after("'excuse': 'the identity'"), "a deliberate surrogate");

    const char *words = json("{'kernel': 'Cube', 'input': 'x', 'call': 'x float32[4]'}");
    const gs_json *cause = parse(gs_kernel_cause("narrow-accumulator", NULL, words, NULL));
    CHECK_HAS(gs_words(cause, "message"), "The backward of Cube gives another result for x than");
    CHECK_HAS(gs_words(cause, "message"), "in float32. It was called with x float32[4].");
    CHECK(gs_is(parse(gs_kernel_cause("repeated-random-draw", NULL, words, NULL)), "stage",
                "dynamo"));
    CHECK(!gs_kernel_cause("none", NULL, words, NULL));
    CHECK_HAS(gs_kernel_measure("assumed-strides"), "other_strides");

    const char *parts = json("{'measure': 'second_call', 'call': 'f({measure})'}");
    const char *script = take(gs_kernel_script(parts, GRADSAN_BFLOAT16, NULL));
    CHECK_HAS(script, "LIMIT = 0.01\n");
    CHECK_HAS(script, "return f({measure})\n");
    CHECK_HAS(script, "{torch.__version__} second_call: error {error:.3g}, limit {LIMIT}");
}

static void test_a_ladder(void) {
    gs_ladder *ladder = gs_ladder_new(GRADSAN_FLOAT64, GRADSAN_FLOAT32, 0);
    int32_t rung = gs_ladder_next(ladder);
    for (int i = 1; i <= 4; i++) {
        CHECK(gs_ladder_add(ladder, rung, i, i, NULL));
    }
    CHECK(gs_ladder_has(ladder, rung) && gs_ladder_height(ladder) == 1);
    CHECK(gs_ladder_next(ladder) == GS_SLOPES_SETTLED);
    CHECK(!gs_ladder_add(ladder, GS_SLOPE_RUNGS, 1, 1, NULL));
    gs_ladder_free(ladder);
}

static void test_causes(void) {
    const char *hazards =
        json("[null, {'mechanism': 'split-rounding', 'error': 0.1}, "
             "{'mechanism': 'split-rounding', 'error': 0.3}, {'notable': false}]");
    CHECK(gs_likeliest_hazard(hazards, true) == 2 && gs_likeliest_hazard(hazards, false) == -1);
    CHECK(gs_likeliest_hazard(json("[{'mechanism': 'tie-mask'}]"), false) == 0);
    const gs_json *cause = parse(gs_misuse_cause("ignored-hook", json("{'line': 3}"), NULL));
    CHECK(gs_is(cause, "stage", "dynamo") && gs_figure(cause, "line") == 3);
}

static void test_tensors_that_are_left_out(void) {
    gs_comparison *comparison = gs_comparison_new(GRADSAN_FLOAT32, GS_FLOOR_MEASURED);
    gradsan_stats equal = {.count = 1, .norm = 1, .reference_norm = 1};
    gs_comparison_offer(comparison, gs_comparison_add(comparison, GRADSAN_FLOAT32, true), &equal);
    gs_comparison_add(comparison, GRADSAN_FLOAT32, true);
    gs_comparison_add(comparison, GRADSAN_FLOAT32, false);
    gs_comparison_judge(comparison, NULL);
    const char *labels = json("[{'kind': 'gradient'}, {'kind': 'gradient'}, {'kind': 'tensor'}]");
    const gs_json *facts =
        parse(gs_comparison_coverage(comparison, labels, true, json("['rand']"), NULL));
    CHECK(gs_count_true(facts, "ran") == 1);
    CHECK(gs_is(
        gs_json_at(facts, 0), "reason",
        "1 of 2 tensors were left out: they follow from a random draw or a side effect (rand)"));
    gs_comparison_free(comparison);
}

/* Of a job whose graph 0 was judged. Graph 1 has two layers. */
static bool passes(int captures, const char *keys, const char *layer) {
    gs_ledger *ledger = gs_ledger_new("run", "train.py", NULL);
    gs_ledger_check(ledger, "backward", 0, true, NULL);
    const char *state = gs_json_format(
        doc,
        "{'captures': {'before': 0, 'heard': 0, 'now': %d}, 'graphs': [{'number': 1, "
        "'backward_calls': 1, 'gradients': [{'name': 'all'}], %s, 'waiting': [%s]}]}",
        captures, keys, layer);
    parse(gs_ledger_close_graphs(ledger, json(state), NULL));
    return gs_is(finish(ledger), "verdict", "pass");
}

static void test_gradients_that_were_not_followed(void) {
    const char *recorded = "'is_recorded': true, 'layers': 2";
    const char *idle = "{'gradients': [{'name': 'w'}]}";
    CHECK(passes(0, recorded, "") && passes(0, recorded, idle));
    CHECK(!passes(0, recorded, "{'gradients': [{'name': 'w'}], 'lost': true}"));
    CHECK(!passes(1, recorded, "") && !passes(1, recorded, idle));
    CHECK(!passes(0, "'is_recorded': true, 'layers': 1", idle));
    CHECK(!passes(0, "'is_recorded': true, 'layers': 2, 'is_full': true", ""));
    CHECK(!passes(0, "'layers': 2", idle) && !passes(0, "'layers': 0", ""));
    CHECK_HAS(take(gs_tell_only_zeros(json("{'a': 0, 'b': 0}"), NULL)), "in every check: a, b.");
}

static void test_metrics(void) {
    const char *report =
        json("{'findings': [{'verdict': 'warn'}], 'hazards': [{'error': null}], 'history': ["
             "{'graph': 0, 'error': 9}, {'graph': 1, 'error': 2, 'floor': 1}, {'graph': 0, "
             "'error': 1}]}");
    const gs_json *metrics = parse(gs_report_metrics_json(report, NULL));
    CHECK(gs_figure(metrics, "gradsan/warnings") == 1 && gs_figure(metrics, "gradsan/error") == 2);
    CHECK(gs_figure(metrics, "gradsan/checks") == 0 &&
          !gs_json_get(metrics, "gradsan/hazard_error"));
}

static void test_the_summary_of_pytest(void) {
    CHECK(!gs_suite_counts(gs_suite_state(NULL)) && !gs_suite_counts(gs_suite_state("{}")));
    CHECK_HAS(gs_suite_state(json("{'findings': [{'accepted': true}]}")), "accepted");
    const char *run = json("{'reports': [], 'states': {'nothing checked': 2, 'exempt': 1}, "
                           "'failed': 2, 'strict': true}");
    const gs_json *summary = parse(gs_suite_summary(run, NULL));
    CHECK_HAS(gs_words(summary, "headline"),
              "gradsan checked 0 of 3 tests (1 exempt, 2 nothing checked), and 0 of 0 "
              "gradients. NOTHING WAS CHECKED");
    CHECK_HAS(gs_words(gs_json_get(summary, "report"), "reason"), "2 tests failed. NOTHING");
    CHECK(gs_json_get_bool(summary, "fails", false) && !gs_suite_summary("{", NULL));
}

int main(void) {
    doc = gs_json_doc_new();
    test_the_table();
    test_kernels();
    test_a_ladder();
    test_causes();
    test_tensors_that_are_left_out();
    test_gradients_that_were_not_followed();
    test_metrics();
    test_the_summary_of_pytest();
    gs_json_doc_free(doc);
    return check_result();
}
