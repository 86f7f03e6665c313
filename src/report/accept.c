#include "report/accept.h"

#include "base/secret.h"
#include "io/file.h"
#include "report/amend.h"
#include "report/query.h"

#include <string.h>

/* Whether two texts are equal up to one of the `ends`, but for the characters in `ignored`. */
static bool alike(const char *a, const char *b, const char *ignored, const char *ends) {
    for (;; a++, b++) {
        a += strspn(a, ignored);
        b += strspn(b, ignored);
        bool a_ended = strchr(ends, *a) != NULL, b_ended = strchr(ends, *b) != NULL;
        if (a_ended || b_ended || *a != *b) {
            return a_ended && b_ended;
        }
    }
}

static const char *text_of(const gs_json *finding, const char *key) {
    return gs_json_get_string(finding, key, "");
}

/* A baseline's lines have their secrets masked, unless an earlier release wrote it. */
static bool same_source(const char *a, const char *b) {
    if (alike(a, b, " \t\r\n", "#")) {
        return true;
    }
    gs_text first = {0}, second = {0};
    gs_add_masked(&first, a, GS_SYNTAX_PYTHON);
    gs_add_masked(&second, b, GS_SYNTAX_PYTHON);
    bool same = !first.failed && !second.failed && alike(first.data, second.data, " \t\r\n", "#");
    gs_text_free(&first);
    gs_text_free(&second);
    return same;
}

/* Neither the folder nor the line's number counts, since checkouts and lines move. */
static bool same_cause(const gs_json *a, const gs_json *b) {
    return gs_agree(a, b, "mechanism") &&
           strcmp(gs_base_name(text_of(a, "file")), gs_base_name(text_of(b, "file"))) == 0 &&
           same_source(text_of(a, "source"), text_of(b, "source"));
}

/* At how many lines the findings have this cause. */
static size_t places_of(const gs_json *cause, const gs_json *findings) {
    static const char *const place[] = {"mechanism", "file", "line", NULL};
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        count += same_cause(cause, gs_json_at(findings, i)) && !gs_repeats(findings, i, place);
    }
    return count;
}

static bool lists(const gs_json *finding, const char *name, const char *ignored) {
    const gs_json *names = gs_list(finding, "tensors");
    for (size_t i = 0; i < gs_json_count(names); i++) {
        if (alike(gs_json_as_string(gs_json_at(names, i), ""), name, ignored, "")) {
            return true;
        }
    }
    return alike(text_of(finding, "tensor"), name, ignored, "");
}

/* A graph's faults make one finding, so a second one may show only as more wrong gradients. Those
 * that are slightly off come and go, and so do layers. */
static bool spreads(const gs_json *finding, const gs_json *tensors, const gs_json *known) {
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        const gs_json *tensor = gs_json_at(tensors, i);
        const char *name = text_of(tensor, "name");
        bool is_new = gs_is(tensor, "verdict", "fault") && gs_is(tensor, "kind", "gradient") &&
                      gs_agree(tensor, finding, "subject") && lists(finding, name, "");
        for (size_t j = 0; is_new && j < gs_json_count(known); j++) {
            const gs_json *entry = gs_json_at(known, j);
            is_new = !(same_cause(finding, entry) && lists(entry, name, "0123456789"));
        }
        if (is_new) {
            return true;
        }
    }
    return false;
}

/* Grows with the end that their paths share, and then with an equal line. */
static size_t nearness(const gs_json *a, const gs_json *b) {
    const char *first = text_of(a, "file"), *second = text_of(b, "file");
    size_t i = strlen(first), j = strlen(second), folders = 0;
    while (i && j && first[--i] == second[--j]) {
        folders += first[i] == '/';
    }
    return 2 * folders + gs_agree(a, b, "line");
}

/* A copy of a line is a new one. The entry then stands for the nearest alone, if there is one. */
static bool is_nearest(const gs_json *finding, const gs_json *findings, const gs_json *entry) {
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        const gs_json *other = gs_json_at(findings, i);
        bool elsewhere = !gs_agree(finding, other, "file") || !gs_agree(finding, other, "line");
        if (elsewhere && same_cause(finding, other) &&
            nearness(other, entry) >= nearness(finding, entry)) {
            return false;
        }
    }
    return true;
}

static bool is_known(const gs_json *finding, const gs_json *report, const gs_json *known) {
    const gs_json *findings = gs_list(report, "findings");
    bool copied = places_of(finding, findings) > places_of(finding, known);
    for (size_t i = 0; i < gs_json_count(known); i++) {
        const gs_json *entry = gs_json_at(known, i);
        if (same_cause(finding, entry) && !gs_is_more_severe(finding, entry) &&
            (!copied || is_nearest(finding, findings, entry))) {
            return true;
        }
    }
    return false;
}

static bool is_accepted(const gs_json *finding) {
    return gs_json_get_bool(finding, "accepted", false);
}

static bool more_pressing(const gs_json *a, const gs_json *b) {
    return is_accepted(a) == is_accepted(b) ? gs_is_more_severe(a, b) : is_accepted(b);
}

static void list_gone(gs_json_doc *doc, gs_json *report, const gs_json *known) {
    static const char *const keys[] = {"verdict", "mechanism", "file", "line", "source", "tensor"};
    gs_json *gone = gs_json_set(doc, report, "gone", gs_json_array(doc));
    for (size_t i = 0; i < gs_json_count(known); i++) {
        const gs_json *entry = gs_json_at(known, i);
        if (!places_of(entry, gs_list(report, "findings")) && !places_of(entry, gone)) {
            gs_json *brief = gs_json_push(doc, gone, gs_json_object(doc));
            for (size_t key = 0; key < GS_COUNT(keys); key++) {
                gs_copy_member(doc, brief, entry, keys[key]);
            }
        }
    }
}

void gs_accept(gs_json_doc *doc, gs_json *report, const gs_json *known) {
    if (gs_json_type_of(known) != GS_JSON_ARRAY) {
        return;
    }
    gs_json *findings = gs_list(report, "findings");
    /* Thousands of ranks may have the same finding. */
    static const char *const keys[] = {"verdict", "mechanism", "file",    "line",
                                       "source",  "subject",   "tensors", NULL};
    const gs_json *kinds = gs_group(doc, findings, keys);
    for (size_t i = 0; i < gs_json_count(kinds); i++) {
        const gs_json *alike_ones = gs_json_at(kinds, i), *finding = gs_json_at(alike_ones, 0);
        bool matches = is_known(finding, report, known);
        bool spread = matches && gs_is(finding, "verdict", "fault") &&
                      spreads(finding, gs_list(report, "tensors"), known);
        for (size_t k = 0; k < gs_json_count(alike_ones); k++) {
            gs_json_set_bool(doc, gs_json_at(alike_ones, k), "accepted", matches && !spread);
        }
        if (spread) {
            gs_report_add_note(doc, report,
                               "A finding that the baseline has now affects other gradients too, "
                               "so it counts as new.");
        }
    }
    gs_json_sort(doc, findings, more_pressing);
    list_gone(doc, report, known);
}

void gs_accept_settle_gone(gs_json_doc *doc, gs_json *report) {
    if (gs_list(report, "gone")) {
        list_gone(doc, report, gs_list(report, "gone"));
        gs_json_sort(doc, gs_list(report, "findings"), more_pressing);
    }
}

/* Other commands have faults that are no findings, such as tensors that differ. */
static bool rests_on_findings(const gs_json *report) {
    return gs_is(report, "command", "run") || gs_is(report, "command", "check");
}

gradsan_verdict gs_standing_verdict(const gs_json *report) {
    const gs_json *findings = gs_list(report, "findings"), *parts = gs_list(report, "parts");
    if (!gs_count_true(findings, "accepted") || !(parts || rests_on_findings(report))) {
        return gs_report_verdict(report);
    }
    const gs_json *worst = NULL;
    for (size_t i = 0; i < gs_json_count(findings) + gs_json_count(parts); i++) {
        bool is_part = i >= gs_json_count(findings);
        const gs_json *entry =
            is_part ? gs_json_at(parts, i - gs_json_count(findings)) : gs_json_at(findings, i);
        if (is_part ? !rests_on_findings(entry) : !is_accepted(entry)) {
            worst = worst ? gs_worse_outcome(worst, entry) : entry;
        }
    }
    gradsan_verdict verdict = worst ? gs_report_verdict(worst) : GRADSAN_PASS;
    return verdict != GRADSAN_FAULT && gs_report_doubt(report) ? GRADSAN_INCONCLUSIVE : verdict;
}

gs_json *gs_accept_load(gs_json_doc *doc, const char *path, gradsan_error *error) {
    const gs_json *report = gs_report_load(doc, path, error);
    if (gs_is(report, "command", "audit") || gs_is(report, "command", "diff")) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT,
                "%s is a report of `%s`, which has no findings to accept. Give one of `run`, "
                "`check` or pytest.",
                path, text_of(report, "command"));
        return NULL;
    }
    return gs_list(report, "findings");
}

static void accept_text(gs_json_doc *doc, gs_json *report, const char *known) {
    gs_accept(doc, report, gs_json_parse(doc, known, strlen(known), NULL));
}

char *gs_accept_json(const char *json, const char *known, gradsan_error *error) {
    return gs_report_amended(accept_text, json, known, error);
}

char *gs_accept_load_json(const char *path, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *known = gs_accept_load(doc, path, error);
    char *text = known ? gs_json_dump(doc, known, error) : NULL;
    gs_json_doc_free(doc);
    return text;
}
