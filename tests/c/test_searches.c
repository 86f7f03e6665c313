/* What `--explain`, `fix` and `converge` decide, given a runner that answers as a fault would. */
#include "conduct.h"
#include "experiment/converge.h"
#include "experiment/explain.h"
#include "experiment/fix.h"
#include "report/query.h"

typedef enum fault { NONE, IN_DYNAMO, IN_A_PASS, IN_TWO_OPERATORS, SPLIT_ROUNDING } fault;

static gs_json_doc *doc;
static fault planted;
static bool loses_checks, compiled_arm_fails;
static double compiled_loss;

static gs_json *parse(const char *text) {
    return gs_json_parse(doc, text, strlen(text), NULL);
}

static const char *tensor(const char *name, bool is_wrong) {
    return gs_json_format(
        doc, "{\"name\":\"%s\",\"check\":\"backward\",\"verdict\":\"%s\",\"error\":%s}", name,
        is_wrong ? "fault" : "pass", is_wrong ? "0.5" : "0.001");
}

static gs_json *report_with(bool u_is_wrong, bool v_is_wrong, const char *graph) {
    const char *finding =
        "{\"verdict\":\"fault\",\"check\":\"backward\",\"tensor\":\"u\",\"tensors\":[\"u\",\"v\"]}";
    bool is_wrong = u_is_wrong || v_is_wrong;
    return parse(gs_json_format(
        doc,
        "{\"verdict\":\"%s\",\"findings\":[%s],\"tensors\":[%s,%s],\"coverage\":{\"graphs\":1},"
        "\"environment\":{\"device\":\"cpu\"},"
        "\"checks\":[{\"name\":\"eager\",\"ran\":true},{\"name\":\"backward\",\"ran\":%s,\"graph\":"
        "0}]}",
        is_wrong ? "fault" : "pass", is_wrong ? finding : "", tensor("u", u_is_wrong),
        tensor("v", v_is_wrong), graph));
}

static bool lists(const gs_variant *variant, const char *option, const char *text) {
    char *written =
        gs_json_dump(doc, gs_json_get(variant->settings[GS_FIELD_OPTIONS], option), NULL);
    bool found = written && strstr(written, text);
    free(written);
    return found;
}

static gs_json *check(gs_runner *runner, const gs_check_plan *plan) {
    (void)runner;
    const gs_variant *variant = &plan->variant;
    const gs_json *options = variant->settings[GS_FIELD_OPTIONS];
    bool has_inductor = !variant->backend || gs_variant_uses(variant, GS_BACKEND);
    bool is_pinned = gs_variant_uses(variant, GS_BACKEND) &&
                     (!gs_has(options, GS_PINS) || lists(variant, GS_PINS, "second"));
    switch (loses_checks ? NONE : planted) {
    case IN_DYNAMO:
        return report_with(true, true, "true");
    case IN_A_PASS: {
        bool is_wrong = has_inductor && !gs_has(options, "pattern_matcher");
        return report_with(is_wrong, is_wrong, "true");
    }
    case IN_TWO_OPERATORS:
        return report_with(has_inductor && !lists(variant, GS_UNCOMPILED, ":sin"),
                           has_inductor && !lists(variant, GS_UNCOMPILED, ":cos"), "true");
    case SPLIT_ROUNDING:
        return report_with(has_inductor && !is_pinned, has_inductor && !is_pinned, "true");
    default:
        return report_with(false, false, loses_checks ? "false" : "true");
    }
}

static const gs_json *suspects(gs_runner *runner) {
    (void)runner;
    return parse(
        "{\"pins\":[{\"pin\":[\"first\"],\"site\":[\"a.py\",1],\"cause\":{\"line\":1}},"
        "{\"pin\":[\"second\"],\"site\":[\"a.py\",2],\"cause\":{\"line\":2}}],"
        "\"operators\":[{\"selector\":\"a.py:3:sin\",\"site\":[\"a.py\",3],\"cause\":{\"line\":3}},"
        "{\"selector\":\"a.py:4:exp\",\"site\":[\"a.py\",4],\"cause\":{\"line\":4}},"
        "{\"selector\":\"a.py:5:cos\",\"site\":[\"a.py\",5],\"cause\":{\"line\":5}}],"
        "\"construct\":{\"line\":9}}");
}

static const gs_json *settings(gs_runner *runner) {
    (void)runner;
    return parse("{\"options\":{\"pattern_matcher\":true,\"inplace_buffers\":false,\"split_"
                 "reductions\":true,"
                 "\"allow_buffer_reuse\":null}}");
}

static const char *code(gs_runner *runner, const gs_variant *variant, const gs_json *names) {
    (void)runner, (void)variant;
    return gs_json_as_string(gs_json_at(names, 0), "");
}

/* Without Inductor, a step takes twice as long. */
static void time_variants(gs_runner *runner, gs_cost *costs, size_t count) {
    static const double FAST[] = {1, 1, 1, 1, 1, 1, 1}, SLOW[] = {2, 2, 2, 2, 2, 2, 2};
    (void)runner;
    for (size_t i = 0; i < count; i++) {
        costs[i].seconds = gs_variant_uses(&costs[i].variant, "aot_eager") ? SLOW : FAST;
        costs[i].rounds = GS_COUNT(FAST);
        costs[i].launches = 1;
    }
}

static gs_training train(gs_runner *runner, const gs_training_plan *plan) {
    (void)runner;
    bool is_compiled = strcmp(plan->arm, "compiled") == 0;
    double last =
        (is_compiled ? compiled_loss : 1) + 1e-4 * (double)(plan->seed % 7 + plan->is_perturbed);
    return (gs_training){.curve = {3, last},
                         .points = 2,
                         .steps = plan->steps,
                         .neutral_loss = last,
                         .failure = is_compiled && compiled_arm_fails ? "It raised." : NULL};
}

static const gs_runner_kind KIND = {.check = check,
                                    .suspects = suspects,
                                    .settings = settings,
                                    .code = code,
                                    .time = time_variants,
                                    .train = train};
static gs_runner runner = {.kind = &KIND, .has_run = true};

static gs_runner *with(fault kind) {
    planted = kind;
    runner.report = report_with(kind != NONE, kind != NONE, "true");
    return &runner;
}

static bool is_at(const gs_json *finding, double line, bool confirmed) {
    return gs_figure(finding, "line") == line &&
           gs_json_get_bool(finding, "confirmed", false) == confirmed;
}

static void test_explaining(void) {
    const gs_json *found = gs_explain(with(SPLIT_ROUNDING)), *first = gs_json_at(found, 0);
    CHECK(gs_json_count(found) == 1 && is_at(first, 2, true));
    CHECK(gs_figure(first, "error_before") == 0.5 && gs_figure(first, "error_after") == 0.001);

    found = gs_explain(with(IN_TWO_OPERATORS));
    CHECK(gs_json_count(found) == 2 && is_at(gs_json_at(found, 0), 3, true) &&
          is_at(gs_json_at(found, 1), 5, true));
    CHECK(gs_is(gs_json_at(found, 1), "tensor", "v") &&
          gs_is(gs_json_at(found, 1), "stage", "inductor-codegen"));
    CHECK(gs_is(gs_json_at(found, 1), "intervention", "running cos uncompiled"));

    first = gs_json_at(gs_explain(with(IN_DYNAMO)), 0);
    CHECK(gs_is(first, "stage", "dynamo") && is_at(first, 9, false));
    CHECK(gs_is(gs_json_at(gs_explain(with(IN_A_PASS)), 0), "stage", "inductor-pass"));
}

static const gs_json *row(const gs_json *report, const char *name) {
    const gs_json *table = gs_list(report, "workarounds");
    for (size_t i = 0; i < gs_json_count(table); i++) {
        if (gs_is(gs_json_at(table, i), "name", name)) {
            return gs_json_at(table, i);
        }
    }
    return NULL;
}

static bool is_recommended(const gs_json *report, const char *name) {
    return gs_json_get_bool(row(report, name), "recommended", false);
}

static void test_fixing(void) {
    const gs_fix_plan usual = {0};
    const gs_json *report = gs_fix(with(SPLIT_ROUNDING), usual);
    CHECK(is_recommended(report, "pin") &&
          gs_figure(row(report, "aot_eager"), "step_time_ratio") == 2);
    CHECK(gs_figure(gs_json_get(report, "baseline"), "step_seconds") == 1);
    CHECK(is_recommended(gs_fix(with(IN_A_PASS), usual), "pattern_matcher=False"));

    report = gs_fix(with(IN_TWO_OPERATORS), usual);
    CHECK(is_recommended(report, "uncompiled operators"));
    CHECK(gs_json_count(gs_list(row(report, "uncompiled operators"), "cure")) == 2);

    report = gs_fix(with(IN_DYNAMO), usual);
    CHECK(!gs_count_true(gs_list(report, "workarounds"), "cures"));
    CHECK_HAS(gs_json_as_string(gs_json_at(gs_list(report, "notes"), 0), ""),
              "without torch.compile");
    /* Only switches that exist, that may change something, and that are for this device. */
    CHECK(row(report, "allow_buffer_reuse=False") && !row(report, "inplace_buffers=False"));
    CHECK(!row(report, "split_reductions=False") && !row(report, "cse=False"));

    const gs_json *table = gs_list(gs_fix(with(NONE), usual), "workarounds");
    CHECK(gs_json_count(table) == 3 && !gs_count_true(table, "cures") &&
          !gs_count_true(table, "recommended"));
}

static void test_a_variant_that_is_judged_less_proves_nothing(void) {
    loses_checks = true;
    CHECK(!gs_count_true(gs_explain(with(SPLIT_ROUNDING)), "confirmed"));
    const gs_json *report = gs_try_required_cures(with(SPLIT_ROUNDING));
    CHECK(gs_count_equal(gs_list(report, "workarounds"), "verdict", "inconclusive") == 3);
    loses_checks = false;
}

static const gs_json *converge(fault kind, double loss) {
    compiled_loss = loss;
    return gs_converge(with(kind), (gs_converge_plan){.steps = 1, .seeds = 5});
}

static void test_converging(void) {
    const gs_json *report = converge(NONE, 1);
    CHECK(gs_is(report, "verdict", "pass") &&
          gs_is(gs_json_get(report, "convergence"), "verdict", "same"));
    CHECK(gs_is(converge(NONE, 1.5), "verdict", "fault"));

    const gs_json *arms =
        gs_list(gs_json_get(converge(SPLIT_ROUNDING, 1.5), "convergence"), "arms");
    CHECK(gs_is(gs_json_at(arms, 2), "verdict", "worse") &&
          gs_is(gs_json_at(arms, 3), "verdict", "same"));
    CHECK(gs_json_count(gs_list(gs_json_at(arms, 3), "losses")) == 5);

    compiled_arm_fails = true;
    CHECK(gs_is(converge(NONE, 1), "reason", "It raised."));
    CHECK(gs_is(converge(SPLIT_ROUNDING, 1), "verdict", "fault"));
}

static gs_json *test_all(gs_experiment *experiment, const gs_json *options) {
    (void)options;
    runner.experiment = experiment;
    doc = gs_doc(experiment);
    test_explaining();
    test_fixing();
    test_a_variant_that_is_judged_less_proves_nothing();
    test_converging();
    return NULL;
}

int main(void) {
    conduct(test_all);
    return check_result();
}
