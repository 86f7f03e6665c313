#include "report/accept.h"

#include "base/secret.h"
#include "io/file.h"
#include "report/amend.h"
#include "report/known.h"
#include "report/query.h"

#include <math.h>
#include <string.h>

/* A fault's error changes with the batch and the weights, and the more so where it is small. It is
 * new once it is this many times the baseline's, which counts as no less than LEAST_ERROR. */
static const double MOST_GROWTH = 5, LEAST_ERROR = 0.01;

/* Whether two lines are equal but for their spaces and comments. */
static bool alike(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, " \t\r\n");
        b += strspn(b, " \t\r\n");
        bool a_ended = !*a || *a == '#', b_ended = !*b || *b == '#';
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
    if (alike(a, b)) {
        return true;
    }
    gs_text first = {0}, second = {0};
    gs_add_masked(&first, a, GS_SYNTAX_PYTHON);
    gs_add_masked(&second, b, GS_SYNTAX_PYTHON);
    bool same = !first.failed && !second.failed && alike(first.data, second.data);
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

typedef enum change { UNCHANGED, SPREAD, GROWN, NOT_FINITE, CHANGES } change;

static const char *const CHANGE_NOTES[CHANGES] = {
    [SPREAD] = "A finding from the baseline now affects other gradients too, so it counts as "
               "new.",
    [GROWN] = "A finding from the baseline now has a much larger error, so it counts as new.",
    [NOT_FINITE] = "A finding from the baseline now gives NaN or infinity, so it counts as "
                   "new."};

/* `entries` are the baseline's findings with the cause that this tensor is a fault of. */
static change change_of_tensor(const gs_json *tensor, const gs_json *entries) {
    double before = -1, now = gs_error_of(tensor);
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        before = fmax(before, gs_known_error(gs_json_at(entries, i), text_of(tensor, "name")));
    }
    if (before < 0) {
        bool is_trained =
            gs_is(tensor, "kind", "gradient") || gs_check_of(tensor)->scope == GS_SCOPE_UPDATE;
        return is_trained ? SPREAD : UNCHANGED;
    }
    if (now <= MOST_GROWTH * fmax(before, LEAST_ERROR)) {
        return UNCHANGED;
    }
    return isinf(now) ? NOT_FINITE : GROWN;
}

/* A graph's faults make one finding, so a second one may show only in the tensors. Those that are
 * slightly off come and go. */
static change change_of(const gs_json *finding, const gs_json *tensors, const gs_json *entries) {
    change worst = UNCHANGED;
    for (size_t i = 0; gs_is(finding, "verdict", "fault") && gs_affected_at(finding, i); i++) {
        const gs_json *tensor = gs_worst_tensor(tensors, finding, gs_affected_at(finding, i));
        change own =
            gs_is(tensor, "verdict", "fault") ? change_of_tensor(tensor, entries) : UNCHANGED;
        worst = own > worst ? own : worst;
    }
    return worst;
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

static gs_json *with_same_cause(gs_json_doc *doc, const gs_json *finding, const gs_json *known) {
    gs_json *entries = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(known); i++) {
        if (same_cause(finding, gs_json_at(known, i))) {
            gs_json_push(doc, entries, gs_json_at(known, i));
        }
    }
    return entries;
}

static bool is_known(const gs_json *finding, const gs_json *findings, const gs_json *entries) {
    bool copied = places_of(finding, findings) > places_of(finding, entries);
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        const gs_json *entry = gs_json_at(entries, i);
        if (!gs_is_more_severe(finding, entry) &&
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
    const gs_json *distinct = gs_distinct_findings(doc, gs_list(report, "findings"));
    gs_json *gone = gs_json_set(doc, report, "gone", gs_json_array(doc));
    for (size_t i = 0; i < gs_json_count(known); i++) {
        const gs_json *entry = gs_json_at(known, i);
        if (!places_of(entry, distinct) && !places_of(entry, gone)) {
            gs_json_push(doc, gone, gs_brief_finding(doc, entry));
        }
    }
}

void gs_accept(gs_json_doc *doc, gs_json *report, const gs_json *known) {
    if (gs_json_type_of(known) != GS_JSON_ARRAY) {
        return;
    }
    gs_json *findings = gs_list(report, "findings");
    /* Thousands of ranks may have the same finding, so its cause is looked up once. */
    const gs_json *kinds = gs_group_findings(doc, findings);
    const gs_json *distinct = gs_distinct_findings(doc, findings);
    const gs_json *tensors = gs_index_tensors(doc, report);
    bool seen[CHANGES] = {false};
    for (size_t i = 0; i < gs_json_count(kinds); i++) {
        const gs_json *kind = gs_json_at(kinds, i);
        const gs_json *entries = with_same_cause(doc, gs_json_at(kind, 0), known);
        bool matches = is_known(gs_json_at(kind, 0), distinct, entries);
        for (size_t k = 0; k < gs_json_count(kind); k++) {
            gs_json *finding = gs_json_at(kind, k);
            change how = matches ? change_of(finding, tensors, entries) : UNCHANGED;
            gs_json_set_bool(doc, finding, "accepted", matches && how == UNCHANGED);
            seen[how] = true;
        }
    }
    for (size_t how = 0; how < CHANGES; how++) {
        gs_report_add_note(doc, report, seen[how] ? CHANGE_NOTES[how] : NULL);
    }
    gs_json_sort(doc, findings, more_pressing);
    list_gone(doc, report, known);
}

void gs_accept_settle_gone(gs_json_doc *doc, gs_json *report) {
    if (gs_list(report, "gone")) {
        list_gone(doc, report, gs_distinct_findings(doc, gs_list(report, "gone")));
        gs_json_sort(doc, gs_list(report, "findings"), more_pressing);
    }
}

/* Other commands have faults that are no findings, such as tensors that differ. */
static bool rests_on_findings(const gs_json *report) {
    return gs_is(report, "command", "run") || gs_is(report, "command", "check");
}

gradsan_verdict gs_unaccepted_verdict(const gs_json *report) {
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
    return verdict != GRADSAN_FAULT && gs_report_blocker(report) ? GRADSAN_INCONCLUSIVE : verdict;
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
    return report ? gs_known_findings(doc, report) : NULL;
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
