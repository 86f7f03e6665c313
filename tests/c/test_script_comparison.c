/* The comparer on the records of a script. Every launch that it could ask for is given. */
#include "conduct.h"
#include "experiment/script/join.h"
#include "experiment/script/series.h"
#include "job/folder.h"
#include "report/query.h"

#include <stdlib.h>
#include <sys/stat.h>

enum { STEPS = 3, LENGTH = 4 };

static char root[] = "/tmp/gradsan-records-XXXXXX";
static gs_json_doc *doc;
static gs_script script;
static int launches;

typedef const gs_launch *run;

static const char *path_of(int launch, const char *name) {
    char path[200];
    int length = snprintf(path, sizeof path, "%s/%d%s", root, launch, name);
    return gs_json_keep(doc, path, (size_t)length);
}

/* A launch with one gradient, which is `factor` times the usual one from step `from` on. Its
 * optimizer is called in one step of `stride`. */
static run launch_of(int steps, int stride, double factor, int from, const char *draws) {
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
    gs_launch *made = gs_allocate(script.experiment, 1, sizeof *made);
    made->folder = path_of(launches++, "");
    return made;
}

static run launch(double factor, int from, const char *draws) {
    return launch_of(STEPS, 1, factor, from, draws);
}

/* Those that are left out are as the first of their side. */
typedef struct runs {
    run value, reference, repeat, moved, moved_value;
    bool warn_only;
} runs;

static gs_script_result compare(runs given) {
    run moved = given.moved ? given.moved : given.reference;
    gs_series candidate = {.script = &script, .first = given.value, .moved = {given.moved_value}};
    gs_series reference = {.script = &script,
                           .first = given.reference,
                           .repeat = given.repeat ? given.repeat : given.reference,
                           .moved = {moved, moved}};
    gs_meaning meaning = {"eager mode", GS_CAUSE_DIFFERS_FROM_EAGER, given.warn_only};
    return gs_compare_series(&candidate, &reference, GRADSAN_FLOAT32, &meaning,
                             given.moved_value != NULL);
}

static runs pair(run value, run reference) {
    return (runs){.value = value, .reference = reference};
}

static const gs_json *finding_of(runs given) {
    return gs_json_at(compare(given).findings, 0);
}

static void test_a_difference_is_a_fault_at_its_step(run eager, run off) {
    gs_script_result same = compare(pair(eager, eager));
    CHECK(!same.blocker && !same.left_out && !gs_json_count(same.findings));
    const gs_json *finding =
        finding_of((runs){.value = off, .reference = eager, .moved_value = off});
    CHECK(gs_is(finding, "verdict", "fault") && gs_is(finding, "tensor", "w"));
    CHECK(gs_figure(finding, "step") == 1 && gs_figure(finding, "rank") == 0);
    finding = finding_of((runs){.value = off, .reference = eager, .warn_only = true});
    CHECK(gs_is(finding, "verdict", "warn"));
}

static void test_what_excuses_it(run eager, run off) {
    CHECK(!finding_of((runs){.value = off, .reference = eager, .moved = launch(1.05, 0, "a")}));
    CHECK(!finding_of((runs){.value = off, .reference = eager, .moved_value = eager}));

    runs erratic = {.value = off, .reference = eager, .repeat = launch(1.002, 1, "a")};
    CHECK(!finding_of(erratic));
    CHECK_HAS(compare(erratic).left_out, "From step 1 on");

    runs random = pair(launch(2, 0, "b"), eager);
    CHECK(!finding_of(random) && compare(random).is_misaligned);
}

static void test_the_step_is_the_scripts(void) {
    gs_script_result result =
        compare(pair(launch_of(STEPS, 2, 1.1, 1, "a"), launch_of(STEPS, 2, 1, 0, "a")));
    const gs_json *finding = gs_json_at(result.findings, 0),
                  *tensor = gs_json_at(result.tensors, 0);
    CHECK(gs_figure(finding, "step") == 1 && gs_figure(finding, "optimizer_step") == 2);
    CHECK(gs_figure(tensor, "step") == 1 && gs_figure(tensor, "optimizer_step") == 2);
}

static gs_json *report_of(gradsan_verdict verdict) {
    gs_json *report = gs_report_new(doc, "check", "train.py");
    gs_report_set_verdict(doc, report, verdict, NULL);
    return report;
}

static gs_json *joined(gs_json *report, runs given) {
    gs_script_result result = compare(given);
    gs_join_result(doc, report, &result);
    return report;
}

static void test_what_was_not_compared_blocks_a_pass(run eager) {
    run off = launch(2, 0, "a"), shorter = launch_of(STEPS - 1, 1, 1, 0, "a");
    run idle = launch_of(0, 1, 1, 0, "a");
    const gs_launch crashed = {.folder = root, .doing = "a test", .failure = "died of signal 11"};
    const struct {
        runs given;
        const char *why;
    } cases[] = {{{.value = off, .reference = eager, .repeat = launch(3, 0, "a")}, "not repeat"},
                 {{.value = off, .reference = eager, .repeat = &crashed}, "died of signal 11"},
                 {pair(launch(2, 0, "b"), eager), "different random numbers"},
                 {pair(shorter, eager), "At step 2"},
                 {pair(eager, shorter), "the same steps"},
                 {{.value = off, .reference = eager, .moved = off}, "rounding alone"},
                 {pair(idle, idle), "Nothing could be compared"}};
    for (size_t i = 0; i < GS_COUNT(cases); i++) {
        /* A comparison that went well, as with eager mode, does not stand in for another. */
        gs_json *report = joined(report_of(GRADSAN_PASS), pair(eager, eager));
        CHECK(gs_is(report, "verdict", "pass"));
        joined(joined(report, cases[i].given), pair(eager, eager));
        CHECK(gs_is(report, "verdict", "inconclusive"));
        CHECK_HAS(gs_words(report, "reason"), cases[i].why);
        CHECK(!gs_count_true(gs_list(report, "checks"), "ran"));
        report = joined(report_of(GRADSAN_FAULT), cases[i].given);
        CHECK(gs_is(report, "verdict", "fault"));
        CHECK_HAS(gs_words(report, "doubt"), cases[i].why);
    }
}

static void test_later_steps_may_be_left_out(run eager) {
    run late = launch(2, 1, "a");
    const runs cases[] = {{.value = late, .reference = eager, .repeat = launch(3, 1, "a")},
                          {.value = late, .reference = eager, .moved = late},
                          pair(launch(2, 1, "b"), eager)};
    for (size_t i = 0; i < GS_COUNT(cases); i++) {
        const gs_json *report = joined(report_of(GRADSAN_PASS), cases[i]);
        CHECK(gs_is(report, "verdict", "pass"));
        CHECK(gs_count_true(gs_list(report, "checks"), "ran") == 1);
        CHECK_HAS(gs_json_as_string(gs_json_at(gs_list(report, "notes"), 0), ""), "up to step 0");
    }
}

static void test_joining_changes_the_verdict(run eager, run off) {
    const gs_json *report = joined(report_of(GRADSAN_PASS), pair(off, eager));
    CHECK(gs_is(report, "verdict", "fault"));
    CHECK(gs_count_equal(gs_list(report, "checks"), "name", "eager") == 1);
}

static gs_json *test_all(gs_experiment *experiment, const gs_json *options) {
    (void)options;
    script.experiment = experiment;
    doc = gs_doc(experiment);
    run eager = launch(1, 0, "a"), off = launch(1.1, 1, "a");
    test_a_difference_is_a_fault_at_its_step(eager, off);
    test_what_excuses_it(eager, off);
    test_the_step_is_the_scripts();
    test_what_was_not_compared_blocks_a_pass(eager);
    test_later_steps_may_be_left_out(eager);
    test_joining_changes_the_verdict(eager, off);
    return NULL;
}

int main(void) {
    if (CHECK(mkdtemp(root) != NULL)) {
        conduct(test_all);
        gs_folder_remove(root);
    }
    return check_result();
}
