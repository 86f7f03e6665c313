#include "check.h"
#include "report/query.h"
#include "twins/compare.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STEPS = 3, LENGTH = 4 };

static char root[] = "/tmp/gradsan-twins-XXXXXX";
static gs_json_doc *doc;
static int launches;

static const char *path_of(int launch, const char *name) {
    char path[200];
    int length = snprintf(path, sizeof path, "%s/%d%s", root, launch, name);
    return gs_json_keep(doc, path, (size_t)length);
}

/* A launch with one gradient, which is `factor` times the usual one from step `from` on. Its
 * optimizer is called in one step of `stride`. */
static int launch_of(int steps, int stride, double factor, int from, const char *draws) {
    CHECK(mkdir(path_of(launches, ""), 0700) == 0);
    FILE *who = fopen(path_of(launches, "/1.who"), "w");
    FILE *events = fopen(path_of(launches, "/1.events"), "w");
    FILE *values = fopen(path_of(launches, "/1.values"), "w");
    (void)fputs("{\"key\":\"rank0\",\"rank\":0}\n", who);
    for (int step = 0; step < steps; step++) {
        (void)fprintf(events,
                      "{\"name\":\"optimizer 1: %d\",\"source\":\"optimizer 1\",\"step\":%d,"
                      "\"optimizer_step\":%d,\"draws\":\"%s\",\"tensors\":{\"w\":"
                      "{\"name\":\"w\",\"kind\":\"gradient\",\"dtype\":\"float32\",\"shape\":[4],"
                      "\"elements\":4,\"count\":4,\"offset\":%ld}}}\n",
                      step, step, step * stride, draws, ftell(values));
        for (int i = 0; i < LENGTH; i++) {
            double value = (i + 1) * (step >= from ? factor : 1);
            CHECK(fwrite(&value, sizeof value, 1, values) == 1);
        }
    }
    (void)fputs("{\"name\":\"cut sho", events);
    CHECK((fclose(who) | fclose(events) | fclose(values)) == 0);
    return launches++;
}

static int launch(double factor, int from, const char *draws) {
    return launch_of(STEPS, 1, factor, from, draws);
}

static gs_json *request_for(const char *precision) {
    gs_json *request = gs_json_object(doc);
    gs_json_set_string(doc, request, "precision", precision);
    gs_json_set_string(doc, request, "against", "eager mode");
    gs_json_set(doc, request, "cause", gs_json_object(doc));
    return request;
}

static gs_json *with(gs_json *request, const char *list, int value, int reference) {
    gs_json *pairs = gs_list(request, list);
    pairs = pairs ? pairs : gs_json_set(doc, request, list, gs_json_array(doc));
    gs_json *pair = gs_json_push(doc, pairs, gs_json_array(doc));
    gs_json_push(doc, pair, gs_json_string(doc, path_of(value, "")));
    gs_json_push(doc, pair, gs_json_string(doc, path_of(reference, "")));
    return request;
}

static const gs_json *finding_of(const gs_json *request) {
    return gs_json_at(gs_list(gs_twins_compare(doc, request), "findings"), 0);
}

static void test_a_difference_is_a_fault_at_its_step(int eager, int off) {
    const gs_json *same =
        gs_twins_compare(doc, with(request_for("float32"), "pairs", eager, eager));
    CHECK(!gs_has(same, "doubt") && !gs_json_count(gs_list(same, "findings")));
    CHECK(!gs_has(same, "left_out"));
    const gs_json *finding = finding_of(with(request_for("float32"), "pairs", off, eager));
    CHECK(gs_is(finding, "verdict", "fault") && gs_is(finding, "tensor", "w"));
    CHECK(gs_figure(finding, "step") == 1 && gs_figure(finding, "rank") == 0);
}

static void test_what_excuses_it(int eager, int off) {
    gs_json *request = with(request_for("float32"), "pairs", off, eager);
    CHECK(!finding_of(with(request, "floors", launch(1.05, 0, "a"), eager)));

    request = with(request_for("float32"), "pairs", off, eager);
    CHECK(!finding_of(with(request, "pairs", eager, eager)));

    request = with(request_for("float32"), "pairs", off, eager);
    CHECK(!finding_of(with(request, "repeats", launch(1.002, 1, "a"), eager)));
    CHECK_HAS(gs_words(gs_twins_compare(doc, request), "left_out"), "From step 1 on");

    request = with(request_for("float32"), "pairs", launch(2, 0, "b"), eager);
    CHECK(!finding_of(request));
    CHECK(gs_json_get_bool(gs_twins_compare(doc, request), "misaligned", false));
}

static void test_the_step_is_the_scripts(void) {
    gs_json *request = with(request_for("float32"), "pairs", launch_of(STEPS, 2, 1.1, 1, "a"),
                            launch_of(STEPS, 2, 1, 0, "a"));
    const gs_json *result = gs_twins_compare(doc, request);
    const gs_json *finding = gs_json_at(gs_list(result, "findings"), 0);
    const gs_json *tensor = gs_json_at(gs_list(result, "tensors"), 0);
    CHECK(gs_figure(finding, "step") == 1 && gs_figure(finding, "optimizer_step") == 2);
    CHECK(gs_figure(tensor, "step") == 1 && gs_figure(tensor, "optimizer_step") == 2);
}

static gs_json *report_of(gradsan_verdict verdict) {
    gs_json *report = gs_report_new(doc, "check", "train.py");
    gs_report_set_verdict(doc, report, verdict, NULL);
    return report;
}

static gs_json *joined(gs_json *report, const gs_json *request) {
    char *result = gs_json_dump(doc, gs_twins_compare(doc, request), NULL);
    gs_twins_join(doc, report, result);
    free(result);
    return report;
}

static gs_json *pair_of(int value, int reference) {
    return with(request_for("float32"), "pairs", value, reference);
}

static void test_what_was_not_compared_blocks_a_pass(int eager) {
    int off = launch(2, 0, "a"), shorter = launch_of(STEPS - 1, 1, 1, 0, "a");
    int idle = launch_of(0, 1, 1, 0, "a");
    const struct {
        const gs_json *request;
        const char *why;
    } cases[] = {{with(pair_of(off, eager), "repeats", launch(3, 0, "a"), eager), "not repeat"},
                 {pair_of(launch(2, 0, "b"), eager), "other random numbers"},
                 {pair_of(shorter, eager), "At step 2"},
                 {pair_of(eager, shorter), "the same steps"},
                 {with(pair_of(off, eager), "floors", off, eager), "rounding alone"},
                 {pair_of(idle, idle), "Nothing could be compared"}};
    for (size_t i = 0; i < GS_COUNT(cases); i++) {
        /* A comparison that went well, as with eager mode, does not stand in for another. */
        gs_json *report = joined(report_of(GRADSAN_PASS), pair_of(eager, eager));
        CHECK(gs_is(report, "verdict", "pass"));
        joined(joined(report, cases[i].request), pair_of(eager, eager));
        CHECK(gs_is(report, "verdict", "inconclusive"));
        CHECK_HAS(gs_words(report, "reason"), cases[i].why);
        CHECK(!gs_count_true(gs_list(report, "checks"), "ran"));
        report = joined(report_of(GRADSAN_FAULT), cases[i].request);
        CHECK(gs_is(report, "verdict", "fault"));
        CHECK_HAS(gs_words(report, "doubt"), cases[i].why);
    }
}

static void test_later_steps_may_be_left_out(int eager) {
    int late = launch(2, 1, "a");
    const gs_json *requests[] = {with(pair_of(late, eager), "repeats", launch(3, 1, "a"), eager),
                                 with(pair_of(late, eager), "floors", late, eager),
                                 pair_of(launch(2, 1, "b"), eager)};
    for (size_t i = 0; i < GS_COUNT(requests); i++) {
        const gs_json *report = joined(report_of(GRADSAN_PASS), requests[i]);
        CHECK(gs_is(report, "verdict", "pass"));
        CHECK(gs_count_true(gs_list(report, "checks"), "ran") == 1);
        CHECK_HAS(gs_json_as_string(gs_json_at(gs_list(report, "notes"), 0), ""), "up to step 0");
    }
}

static void test_a_fault_may_be_capped(int eager, int off) {
    gs_json *request = with(request_for("bfloat16"), "pairs", off, eager);
    gs_json_set_bool(doc, request, "warn_only", true);
    CHECK(gs_is(finding_of(request), "verdict", "warn"));
}

static void test_joining_changes_the_verdict(int eager, int off) {
    const gs_json *report = joined(report_of(GRADSAN_PASS), pair_of(off, eager));
    CHECK(gs_is(report, "verdict", "fault"));
    CHECK(gs_count_equal(gs_list(report, "checks"), "name", "eager") == 1);
}

int main(void) {
    doc = gs_json_doc_new();
    if (!CHECK(mkdtemp(root) != NULL)) {
        return check_result();
    }
    int eager = launch(1, 0, "a"), off = launch(1.1, 1, "a");
    test_a_difference_is_a_fault_at_its_step(eager, off);
    test_what_excuses_it(eager, off);
    test_the_step_is_the_scripts();
    test_what_was_not_compared_blocks_a_pass(eager);
    test_later_steps_may_be_left_out(eager);
    test_a_fault_may_be_capped(eager, off);
    test_joining_changes_the_verdict(eager, off);
    for (int i = 0; i < launches; i++) {
        CHECK((unlink(path_of(i, "/1.who")) | unlink(path_of(i, "/1.events")) |
               unlink(path_of(i, "/1.values"))) == 0);
        CHECK(rmdir(path_of(i, "")) == 0);
    }
    CHECK(rmdir(root) == 0);
    gs_json_doc_free(doc);
    return check_result();
}
