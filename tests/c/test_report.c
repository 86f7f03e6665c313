#include "report/query.h"

#include "check.h"
#include "report_support.h"

#include <stdlib.h>

static void test_exit_statuses(void) {
    static const struct {
        const char *command, *verdict, *members;
        int status, strict_status;
    } cases[] = {
        {"check", "pass", "{}", 0, 0},
        {"check", "warn", "{}", 0, 1},
        {"diff", "fault", "{}", 1, 1},
        {"check", "inconclusive", "{}", 3, 3},
        {"run", "fault", "{'script_exit': 0}", 1, 1},
        {"run", "fault", "{'script_exit': 7}", 7, 7},
        {"run", "pass", "{'script_exit': -9}", 137, 137},
        {"run", "pass", "{'script_exit': 256}", 1, 1},
        {"fix", "fault", "{'workarounds': [{'cures': false}, {'cures': true}]}", 0, 0},
        {"fix", "fault", "{'workarounds': [{'cures': false}]}", 1, 1},
        {"fix", "inconclusive", "{'workarounds': [{'cures': true}]}", 3, 3},
        {"converge", "fault", "{'convergence': {'verdict': 'same'}}", 0, 0},
        {"converge", "pass", "{'convergence': {'verdict': 'worse'}}", 1, 1},
        {"repro", "fault", "{'repro': {'files': ['repro.py']}}", 0, 0},
        {"repro", "pass", "{'repro': {'files': []}}", 1, 1},
        {"repro", "inconclusive", "{}", 3, 3},
        {"repro", "fault", "{'repro': {'files': []}}", 3, 3},
        {"fix", "fault", "{'complete': false, 'workarounds': [{'cures': true}]}", 3, 3},
        {"check", "fault", "{'complete': false}", 1, 1},
        {"versions", "pass", "{'versions': [{'verdict': 'pass'}, {'verdict': 'fault'}]}", 1, 1},
        {"audit", "fault", "{'audit': [{'status': 'present', 'new': false}]}", 0, 0},
        {"audit", "fault", "{'audit': [{'status': 'present', 'new': true}]}", 1, 1},
        {"demo", "fault", "{}", 0, 0},
        {"audit", "fault", "{'audit': [{'may_be_new': true}]}", 3, 3},
        {"demo", "inconclusive", "{}", 0, 0},
    };
    for (size_t i = 0; i < GS_COUNT(cases); i++) {
        const gs_json *report = report_with(cases[i].command, cases[i].verdict, cases[i].members);
        char *json = rendered(report, GS_REPORT_JSON);
        CHECK(gs_report_exit_status(report, false) == cases[i].status);
        CHECK(gs_report_exit_status_json(json, true) == cases[i].strict_status);
        free(json);
    }
    CHECK(gs_report_exit_status_json("[]", false) == 2);
}

static void test_refusals_name_the_cause(void) {
    static const char *const cases[][2] = {
        {"{'schema': 2}", "upgrade"},       {"{'schema': '1'}", "schema"},
        {"{'verdict': 'fine'}", "verdict"}, {"{'environment': []}", "environment"},
        {"{'tensors': [1]}", "tensors"},    {"{'hazards': {}}", "hazards"}};
    gradsan_error error = {0};
    for (size_t i = 0; i < GS_COUNT(cases); i++) {
        char *json = rendered(report_with("check", "pass", cases[i][0]), GS_REPORT_JSON);
        CHECK(!gs_report_parse(doc, json, strlen(json), &error));
        CHECK(error.status == GRADSAN_BAD_FORMAT && strstr(error.message, cases[i][1]));
        free(json);
    }
}

static void test_a_warning_does_not_hide_a_dead_rank(void) {
    gs_json *ranks[] = {report_with("run", "warn", "{}"), report_with("run", "inconclusive", "{}")};
    CHECK(gs_is(gs_report_merge(doc, ranks, GS_COUNT(ranks)), "verdict", "inconclusive"));
}

static void test_ranks_merge(void) {
    gs_json *ranks[] = {
        report_with("run", "warn",
                    "{'rank': 0, 'findings': [{'verdict': 'warn', 'rank': null}], 'notes': ['a'],"
                    "'script_exit': 0, 'training': {'calls': 5, 'overhead': 0.02}}"),
        report_with("run", "fault",
                    "{'rank': 1, 'findings': [{'verdict': 'fault'}], 'notes': ['a', 'b'],"
                    "'complete': false, 'training': {'calls': 4, 'overhead': 0.01, 'dump': 'd'}}"),
        report_with("run", "inconclusive", "{'rank': 2, 'reason': 'why', 'script_exit': 5}")};
    const gs_json *merged = gs_report_merge(doc, ranks, GS_COUNT(ranks));
    const gs_json *findings = gs_list(merged, "findings");
    const gs_json *training = gs_json_get(merged, "training");
    CHECK(gs_is(merged, "verdict", "fault") && gs_is(merged, "command", "run"));
    CHECK(!gs_has(merged, "rank") && !gs_has(merged, "reason"));
    CHECK(gs_figure(gs_json_at(findings, 0), "rank") == 1);
    CHECK(gs_figure(gs_json_at(findings, 1), "rank") == 0);
    CHECK(gs_json_count(gs_list(merged, "notes")) == 2);
    CHECK(gs_figure(merged, "script_exit") == 5 && !gs_json_get_bool(merged, "complete", true));
    CHECK(gs_figure(training, "calls") == 9 && gs_figure(training, "overhead") == 0.02);
    CHECK(gs_is(training, "dump", "d"));
    CHECK(gs_is(gs_json_at(gs_list(merged, "parts"), 2), "reason", "why"));
}

static void test_good_news_does_not_hide_bad(void) {
    gs_json *runs[] = {report_with("run", "pass", "{'script_exit': 0}"),
                       report_with("run", "inconclusive", "{'script_exit': null}")};
    CHECK(!gs_has(gs_report_merge(doc, runs, 2), "script_exit"));
    gs_json *fixes[] = {report_with("fix", "fault", "{'workarounds': [{'cures': true}]}"),
                        report_with("fix", "fault", "{'workarounds': [{'cures': false}]}")};
    CHECK(gs_report_exit_status(gs_report_merge(doc, fixes, 2), false) == 1);
    gs_json *studies[] = {
        report_with("converge", "pass", "{'convergence': {'verdict': 'same'}}"),
        report_with("converge", "fault", "{'convergence': {'verdict': 'worse'}}")};
    CHECK(gs_is(gs_json_get(gs_report_merge(doc, studies, 2), "convergence"), "verdict", "worse"));
}

static void test_unlike_reports_merge(void) {
    gs_json *reports[] = {
        report_with("check", "pass", "{'tensors': [{'name': 'w'}], 'unknown': 1}"),
        report_with("diff", "inconclusive", "{'subject': 'b', 'reason': 'why', 'unknown': 2}")};
    const gs_json *merged = gs_report_merge(doc, reports, GS_COUNT(reports));
    CHECK(gs_is(merged, "verdict", "inconclusive") && gs_is(merged, "reason", "why"));
    CHECK(gs_is(merged, "command", "report") && !gs_has(merged, "subject"));
    CHECK(gs_is(gs_json_at(gs_list(merged, "tensors"), 0), "subject", "case.py"));
    CHECK(gs_figure(gs_json_at(gs_list(merged, "parts"), 1), "unknown") == 2);
}

static void test_stray_bytes_are_spelled_out(void) {
    gs_json *report = report_with("check", "fault", "{}");
    gs_json_set_string(doc, report, "reason", "A \xff, a \x9b and a cut \xe2\x80");
    for (gs_report_format format = GS_REPORT_TEXT; format <= GS_REPORT_HTML; format++) {
        char *text = rendered(report, format);
        CHECK(text && !strchr(text, 0xff));
        CHECK(format == GS_REPORT_JSON || (text && strstr(text, "\\x9b and a cut \\xe2\\x80")));
        free(text);
    }
}

int main(void) {
    doc = gs_json_doc_new();
    test_exit_statuses();
    test_refusals_name_the_cause();
    test_ranks_merge();
    test_a_warning_does_not_hide_a_dead_rank();
    test_good_news_does_not_hide_bad();
    test_unlike_reports_merge();
    test_stray_bytes_are_spelled_out();
    gs_json_doc_free(doc);
    return check_result();
}
