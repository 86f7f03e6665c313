#include "render/junit.h"

#include "render/escape.h"
#include "render/sections/sections.h"

typedef enum outcome { PASSED, FAILED, BROKEN, SKIPPED, OUTCOME_COUNT } outcome;

typedef struct suite {
    gs_page *page;
    const gs_json *report, *accepted;
    const char *name;
    bool strict, command_failed;
    gs_text cases;
    size_t counts[OUTCOME_COUNT];
} suite;

typedef struct test_case {
    const char *group, *name;
    outcome outcome;
    const char *message, *details;
} test_case;

static void add_attribute(gs_text *out, const char *name, const char *value) {
    gs_text_format(out, " %s=\"", name);
    gs_add_markup(out, value ? value : "", "");
    gs_text_add(out, "\"");
}

static void add_case(suite *tests, test_case test) {
    static const char *const elements[] = {"system-out", "failure", "error", "skipped"};
    gs_text *out = &tests->cases;
    tests->counts[test.outcome]++;
    gs_text_add(out, "    <testcase");
    add_attribute(out, "classname", gs_pair(tests->page, tests->name, ".", test.group));
    add_attribute(out, "name", test.name);
    gs_text_format(out, ">\n      <%s", elements[test.outcome]);
    if (test.outcome != PASSED) {
        add_attribute(out, "message", test.message);
    }
    gs_text_add(out, ">");
    if (test.details) {
        gs_add_markup(out, test.details, "\n");
    } else if (test.message) {
        gs_add_markup(out, test.message, "");
    }
    gs_text_format(out, "</%s>\n    </testcase>\n", elements[test.outcome]);
}

static outcome outcome_of(const suite *tests, const gs_json *entry) {
    gradsan_verdict verdict = gs_report_verdict(entry);
    if (verdict == GRADSAN_INCONCLUSIVE) {
        return SKIPPED;
    }
    return tests->command_failed && gs_verdict_exit_status(verdict, tests->strict) ? FAILED
                                                                                   : PASSED;
}

static const char *name_of(gs_page *page, const gs_json *entry, const char *key) {
    const char *where =
        gs_pair(page, gs_numbered(page, entry, "graph"), ", ", gs_numbered(page, entry, "rank"));
    where = gs_pair(page, gs_words(entry, "subject"), ", ", where);
    return gs_pair(page, gs_json_get_string(entry, key, "unknown"), " ",
                   gs_framed(page, "(", where, ")"));
}

static void add_verdict(suite *tests) {
    gs_text text = {0};
    gs_page page = gs_page_open(tests->page->medium, &text, NULL);
    gs_tell_report(&page, tests->report);
    gs_page_close(&page);
    bool broken = gs_report_verdict(tests->report) == GRADSAN_INCONCLUSIVE ||
                  gs_report_exit_status(tests->report, tests->strict) ==
                      gs_verdict_exit_status(GRADSAN_INCONCLUSIVE, false) ||
                  gs_json_get_number(tests->report, "script_exit", 0) != 0;
    outcome trouble = broken ? BROKEN : FAILED;
    outcome result = tests->command_failed ? trouble : PASSED;
    add_case(tests, (test_case){NULL, gs_title(tests->page, tests->report), result,
                                gs_pair(tests->page, gs_headline(tests->page, tests->report), ": ",
                                        gs_words(tests->report, "reason")),
                                gs_keep(tests->page, &text)});
}

static test_case check_case(const suite *tests, const gs_json *check) {
    return (test_case){.name = name_of(tests->page, check, "name"),
                       .outcome = gs_json_get_bool(check, "ran", false) ? PASSED : SKIPPED,
                       .message = gs_words(check, "reason")};
}

/* For each tensor that a finding names: whether all that do are accepted. */
static const gs_json *accepted_names(gs_json_doc *doc, const gs_json *findings) {
    gs_json *accepted = gs_json_object(doc);
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        const gs_json *finding = gs_json_at(findings, i), *names = gs_list(finding, "tensors");
        for (size_t k = 0; k < gs_json_count(names); k++) {
            const char *name = gs_json_as_string(gs_json_at(names, k), "");
            gs_json_set_bool(doc, accepted, name,
                             gs_json_get_bool(accepted, name, true) &&
                                 gs_json_get_bool(finding, "accepted", false));
        }
    }
    return accepted;
}

static test_case tensor_case(const suite *tests, const gs_json *tensor) {
    gs_page *page = tests->page;
    const char *message =
        gs_pair(page, gs_error_phrase(page, tensor), "; ", gs_tensor_note(page, tensor));
    outcome result = outcome_of(tests, tensor);
    return (test_case){
        .name = name_of(page, tensor, "name"),
        .outcome =
            result == FAILED &&
                    gs_json_get_bool(tests->accepted, gs_json_get_string(tensor, "name", ""), false)
                ? PASSED
                : result,
        .message = gs_pair(page, gs_words(tensor, "verdict"), ": ", message)};
}

static test_case version_case(const suite *tests, const gs_json *version) {
    gs_page *page = tests->page;
    return (test_case){
        .name = gs_pair(page, gs_framed(page, "torch ", gs_words(version, "torch"), ""), " in ",
                        gs_words(version, "python")),
        .outcome = outcome_of(tests, version),
        .message = gs_pair(page, gs_words(version, "verdict"), ": ", gs_words(version, "reason"))};
}

static test_case audit_case(const suite *tests, const gs_json *entry) {
    bool ran = gs_is(entry, "status", "present") || gs_is(entry, "status", "absent");
    outcome unless_new = ran ? PASSED : SKIPPED;
    return (test_case){.name = name_of(tests->page, entry, "id"),
                       .outcome = gs_json_get_bool(entry, "new", false) ? FAILED : unless_new,
                       .message = gs_pair(tests->page, gs_words(entry, "status"), ": ",
                                          gs_words(entry, ran ? "title" : "reason"))};
}

static const struct {
    const char *key;
    test_case (*describe)(const suite *tests, const gs_json *entry);
} groups[] = {{"checks", check_case},
              {"tensors", tensor_case},
              {"versions", version_case},
              {"audit", audit_case}};

/* The start tag, less its end. */
static void open_suite(gs_text *out, const char *tag, const suite *tests) {
    const size_t *counts = tests->counts;
    gs_text_add(out, tag);
    add_attribute(out, "name", tests->name);
    gs_text_format(out, " tests=\"%zu\" failures=\"%zu\" errors=\"%zu\"",
                   counts[PASSED] + counts[FAILED] + counts[BROKEN] + counts[SKIPPED],
                   counts[FAILED], counts[BROKEN]);
}

void gs_write_junit(gs_page *page, const gs_json *report) {
    suite tests = {.page = page, .report = report};
    tests.name = gs_pair(page, "gradsan", ".", gs_words(report, "command"));
    tests.accepted = accepted_names(page->scratch, gs_list(report, "findings"));
    tests.strict = gs_json_get_bool(report, "strict", false);
    tests.command_failed = gs_report_exit_status(report, tests.strict) != 0;
    add_verdict(&tests);
    for (size_t group = 0; group < GS_COUNT(groups); group++) {
        const gs_json *entries = gs_list(report, groups[group].key);
        for (size_t i = 0; i < gs_json_count(entries); i++) {
            test_case test = groups[group].describe(&tests, gs_json_at(entries, i));
            test.group = groups[group].key;
            add_case(&tests, test);
        }
    }
    gs_text_add(page->out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    open_suite(page->out, "<testsuites", &tests);
    open_suite(page->out, ">\n  <testsuite", &tests);
    gs_text_format(page->out, " skipped=\"%zu\">\n", tests.counts[SKIPPED]);
    gs_text_add(page->out, gs_keep(page, &tests.cases));
    gs_text_add(page->out, "  </testsuite>\n</testsuites>\n");
}
