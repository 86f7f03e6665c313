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

/* A launch with one gradient, which is `factor` times the usual one from step `from` on. */
static int launch(double factor, int from, const char *draws) {
    CHECK(mkdir(path_of(launches, ""), 0700) == 0);
    FILE *who = fopen(path_of(launches, "/1.who"), "w");
    FILE *events = fopen(path_of(launches, "/1.events"), "w");
    FILE *values = fopen(path_of(launches, "/1.values"), "w");
    (void)fputs("{\"key\":\"rank0\",\"rank\":0}\n", who);
    for (int step = 0; step < STEPS; step++) {
        (void)fprintf(
            events,
            "{\"name\":\"optimizer 1: %d\",\"step\":%d,\"draws\":\"%s\",\"tensors\":{\"w\":"
            "{\"name\":\"w\",\"kind\":\"gradient\",\"dtype\":\"float32\",\"shape\":[4],"
            "\"elements\":4,\"count\":4,\"offset\":%ld}}}\n",
            step, step, draws, ftell(values));
        for (int i = 0; i < LENGTH; i++) {
            double value = (i + 1) * (step >= from ? factor : 1);
            CHECK(fwrite(&value, sizeof value, 1, values) == 1);
        }
    }
    (void)fputs("{\"name\":\"cut sho", events);
    CHECK((fclose(who) | fclose(events) | fclose(values)) == 0);
    return launches++;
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
    CHECK(gs_figure(same, "compared") == STEPS && !gs_json_count(gs_list(same, "findings")));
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

static void test_a_fault_may_be_capped(int eager, int off) {
    gs_json *request = with(request_for("bfloat16"), "pairs", off, eager);
    gs_json_set_bool(doc, request, "warn_only", true);
    CHECK(gs_is(finding_of(request), "verdict", "warn"));
}

static void test_joining_changes_the_verdict(int eager, int off) {
    gs_json *report = gs_report_new(doc, "check", "train.py");
    gs_report_set_verdict(doc, report, GRADSAN_PASS, NULL);
    const gs_json *request = with(request_for("float32"), "pairs", off, eager);
    char *result = gs_json_dump(doc, gs_twins_compare(doc, request), NULL);
    gs_twins_join(doc, report, result);
    free(result);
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
