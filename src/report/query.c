#include "report/query.h"

#include "judge/verdict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

gs_json *gs_list(const gs_json *entry, const char *key) {
    gs_json *member = gs_json_get(entry, key);
    return gs_json_type_of(member) == GS_JSON_ARRAY ? member : NULL;
}

const char *gs_words(const gs_json *entry, const char *key) {
    const char *words = gs_json_get_string(entry, key, "");
    return *words ? words : NULL;
}

double gs_figure(const gs_json *entry, const char *key) {
    return gs_json_get_number(entry, key, NAN);
}

double gs_figure_at(const gs_json *list, size_t index) {
    return gs_json_as_number(gs_json_at(list, index), NAN);
}

bool gs_has(const gs_json *entry, const char *key) {
    return gs_json_type_of(gs_json_get(entry, key)) != GS_JSON_NULL;
}

bool gs_is(const gs_json *entry, const char *key, const char *value) {
    return strcmp(gs_json_get_string(entry, key, ""), value) == 0;
}

size_t gs_count_equal(const gs_json *list, const char *key, const char *value) {
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(list); i++) {
        count += gs_is(gs_json_at(list, i), key, value);
    }
    return count;
}

size_t gs_count_true(const gs_json *list, const char *key) {
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(list); i++) {
        count += gs_json_get_bool(gs_json_at(list, i), key, false);
    }
    return count;
}

bool gs_agree(const gs_json *a, const gs_json *b, const char *key) {
    return gs_is(a, key, gs_json_get_string(b, key, "")) &&
           gs_json_get_number(a, key, INFINITY) == gs_json_get_number(b, key, INFINITY) &&
           gs_json_get_bool(a, key, false) == gs_json_get_bool(b, key, false);
}

bool gs_repeats(const gs_json *list, size_t index, const char *const *keys) {
    for (size_t i = index; i-- > 0;) {
        const char *const *key = keys;
        while (*key && gs_agree(gs_json_at(list, i), gs_json_at(list, index), *key)) {
            key++;
        }
        if (!*key) {
            return true;
        }
    }
    return false;
}

static gs_json *kind_of(gs_json_doc *doc, gs_json *kinds, const gs_json *entry,
                        const char *const *keys) {
    gs_text name = {0};
    for (const char *const *key = keys; *key; key++) {
        gs_json_write(&name, gs_json_get(entry, *key), false);
        gs_text_add(&name, ",");
    }
    const char *text = name.failed || !name.data ? "" : name.data;
    gs_json *kind = gs_json_get(kinds, text);
    kind = kind ? kind : gs_json_set(doc, kinds, text, gs_json_array(doc));
    gs_text_free(&name);
    return kind;
}

gs_json *gs_group(gs_json_doc *doc, const gs_json *list, const char *const *keys) {
    gs_json *kinds = gs_json_object(doc);
    for (size_t i = 0; i < gs_json_count(list); i++) {
        gs_json_push(doc, kind_of(doc, kinds, gs_json_at(list, i), keys), gs_json_at(list, i));
    }
    return kinds;
}

const char *gs_report_blocker(const gs_json *report) {
    bool inconclusive = gs_report_verdict(report) == GRADSAN_INCONCLUSIVE;
    const char *blocker = gs_words(report, inconclusive ? "reason" : "doubt");
    if (blocker || !(inconclusive || !gs_json_get_bool(report, "complete", true))) {
        return blocker;
    }
    return inconclusive ? "No reason is known." : "The command had not finished.";
}

bool gs_is_incurable(const gs_json *finding) {
    return gs_is_own(finding) && !gs_has(finding, "stage");
}

size_t gs_count_incurable(const gs_json *findings) {
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        count += gs_is_incurable(gs_json_at(findings, i));
    }
    return count;
}

int gs_severity_of(const gs_json *entry) {
    return gs_verdict_severity(gs_report_verdict(entry));
}

bool gs_is_more_severe(const gs_json *a, const gs_json *b) {
    return gs_severity_of(a) > gs_severity_of(b);
}

const gs_json *gs_worse_outcome(const gs_json *a, const gs_json *b) {
    return gs_outcome_severity(gs_report_verdict(b)) > gs_outcome_severity(gs_report_verdict(a))
               ? b
               : a;
}

static int worst_first(const void *left, const void *right) {
    const gs_ranked *a = left;
    const gs_ranked *b = right;
    if (a->severity != b->severity) {
        return b->severity - a->severity;
    }
    if (a->error != b->error) {
        return a->error > b->error ? -1 : 1;
    }
    return a->index < b->index ? -1 : 1;
}

void gs_rank_tensors(const gs_json *tensors, gs_ranked *order) {
    size_t count = gs_json_count(tensors);
    for (size_t i = 0; i < count; i++) {
        gs_json *tensor = gs_json_at(tensors, i);
        double unmeasured = gs_report_verdict(tensor) == GRADSAN_PASS ? -1 : INFINITY;
        order[i] = (gs_ranked){tensor, i, gs_severity_of(tensor),
                               gs_json_get_number(tensor, "error", unmeasured)};
    }
    qsort(order, count, sizeof *order, worst_first);
}

bool gs_is_comparison(const gs_json *report) {
    return gs_has(report, "comparison") && !gs_has(report, "parts");
}
