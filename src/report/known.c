#include "report/known.h"

#include "report/amend.h"
#include "report/query.h"

#include <math.h>
#include <string.h>

static const char *const KIND[] = {"verdict", "mechanism", "file", "line", "source", NULL};

gs_json *gs_group_findings(gs_json_doc *doc, const gs_json *findings) {
    return gs_group(doc, findings, KIND);
}

gs_json *gs_distinct_findings(gs_json_doc *doc, const gs_json *findings) {
    const gs_json *kinds = gs_group_findings(doc, findings);
    gs_json *distinct = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(kinds); i++) {
        gs_json_push(doc, distinct, gs_json_at(gs_json_at(kinds, i), 0));
    }
    return distinct;
}

gs_json *gs_brief_finding(gs_json_doc *doc, const gs_json *finding) {
    gs_json *brief = gs_json_object(doc);
    for (const char *const *key = KIND; *key; key++) {
        gs_copy_member(doc, brief, finding, *key);
    }
    gs_copy_member(doc, brief, finding, "tensor");
    return brief;
}

const char *gs_affected_at(const gs_json *finding, size_t place) {
    const gs_json *names = gs_list(finding, "tensors");
    if (place < gs_json_count(names)) {
        return gs_json_as_string(gs_json_at(names, place), "");
    }
    return place == gs_json_count(names) ? gs_words(finding, "tensor") : NULL;
}

double gs_error_of(const gs_json *tensor) {
    return gs_json_get_number(tensor, "error", INFINITY);
}

static gs_json *object_in(gs_json_doc *doc, gs_json *parent, const char *key) {
    gs_json *found = gs_json_get(parent, key);
    return found ? found : gs_json_set(doc, parent, key, gs_json_object(doc));
}

gs_json *gs_index_tensors(gs_json_doc *doc, const gs_json *report) {
    const gs_json *tensors = gs_list(report, "tensors");
    gs_json *index = gs_json_object(doc);
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        gs_json *tensor = gs_json_at(tensors, i);
        gs_json *named = object_in(doc, index, gs_json_get_string(tensor, "subject", ""));
        const char *name = gs_json_get_string(tensor, "name", "");
        const gs_json *worst = gs_json_get(named, name);
        if (!worst || gs_is_more_severe(tensor, worst) ||
            (!gs_is_more_severe(worst, tensor) && gs_error_of(tensor) > gs_error_of(worst))) {
            gs_json_set(doc, named, name, tensor);
        }
    }
    return index;
}

const gs_json *gs_worst_tensor(const gs_json *index, const gs_json *finding, const char *name) {
    return gs_json_get(gs_json_get(index, gs_json_get_string(finding, "subject", "")), name);
}

/* ---- Names. The last two parts of "blocks.3.mlp.0.weight" tell the layer and its parameter, and
 * the numbers before them tell which copy of a block that is in. ---- */

typedef enum likeness {
    SAME_LAYER, /* "blocks.#.mlp.0.weight" */
    SAME_LIST   /* "blocks.#.mlp.#.weight" */
} likeness;

enum { LONGEST_PATTERN = 1024 };

/* Writes the name with "#" for each number that does not count. */
static void pattern_of(const char *name, likeness like, char pattern[LONGEST_PATTERN]) {
    size_t dots = 0, length = 0;
    for (const char *at = name; *at; at++) {
        dots += *at == '.';
    }
    /* A name in words is gradsan's own, and has numbers that change with the compiler. */
    bool is_path = !strchr(name, ' ');
    for (const char *at = name; *at && length < LONGEST_PATTERN - 1;) {
        size_t digits = strspn(at, "0123456789");
        bool is_item = at > name && at[-1] == '.' && (at[digits] == '.' || !at[digits]);
        if (digits && (!is_path || dots > 1 || (like == SAME_LIST && is_item))) {
            pattern[length++] = '#';
            at += digits;
        } else {
            dots -= *at == '.';
            pattern[length++] = *at++;
        }
    }
    pattern[length] = '\0';
}

/* For each list, the layers that the baseline has in it, as the keys of an object. */
static gs_json *lists_in(gs_json_doc *doc, const gs_json *index) {
    gs_json *lists = gs_json_object(doc);
    for (size_t i = 0; i < gs_json_count(index); i++) {
        const gs_json *named = gs_json_at(index, i);
        for (size_t k = 0; k < gs_json_count(named); k++) {
            char list[LONGEST_PATTERN], layer[LONGEST_PATTERN];
            pattern_of(gs_json_key_at(named, k), SAME_LIST, list);
            pattern_of(gs_json_key_at(named, k), SAME_LAYER, layer);
            gs_json_set_bool(doc, object_in(doc, lists, list), layer, true);
        }
    }
    return lists;
}

/* An infinite error is null once it has been through JSON. */
static double error_at(const gs_json *errors, const char *pattern) {
    return gs_json_get(errors, pattern) ? gs_json_get_number(errors, pattern, INFINITY) : -1;
}

static gs_json *errors_of(gs_json_doc *doc, const gs_json *findings, const gs_json *index,
                          likeness like) {
    gs_json *errors = gs_json_object(doc);
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        const gs_json *finding = gs_json_at(findings, i);
        for (size_t k = 0; gs_affected_at(finding, k); k++) {
            const char *name = gs_affected_at(finding, k);
            char pattern[LONGEST_PATTERN];
            pattern_of(name, like, pattern);
            double error = gs_error_of(gs_worst_tensor(index, finding, name));
            if (error > error_at(errors, pattern)) {
                gs_json_set_number(doc, errors, pattern, error);
            }
        }
    }
    return errors;
}

static bool has_all(const gs_json *errors, const gs_json *layers) {
    for (size_t i = 0; i < gs_json_count(layers); i++) {
        if (!gs_json_get(errors, gs_json_key_at(layers, i))) {
            return false;
        }
    }
    return true;
}

gs_json *gs_known_findings(gs_json_doc *doc, const gs_json *report) {
    const gs_json *kinds = gs_group_findings(doc, gs_list(report, "findings"));
    const gs_json *index = gs_index_tensors(doc, report), *lists = lists_in(doc, index);
    gs_json *known = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(kinds); i++) {
        const gs_json *alike = gs_json_at(kinds, i);
        gs_json *entry = gs_json_push(doc, known, gs_brief_finding(doc, gs_json_at(alike, 0)));
        gs_json *errors = errors_of(doc, alike, index, SAME_LAYER);
        gs_json_set(doc, entry, "errors", errors);
        /* A list in which each layer is wrong is taken to repeat one layer, and may grow. */
        const gs_json *by_list = errors_of(doc, alike, index, SAME_LIST);
        for (size_t k = 0; k < gs_json_count(by_list); k++) {
            const char *list = gs_json_key_at(by_list, k);
            if (has_all(errors, gs_json_get(lists, list))) {
                gs_json_set(doc, errors, list, gs_json_at(by_list, k));
            }
        }
    }
    return known;
}

double gs_known_error(const gs_json *known, const char *name) {
    const gs_json *errors = gs_json_get(known, "errors");
    char pattern[LONGEST_PATTERN];
    pattern_of(name, SAME_LAYER, pattern);
    if (!gs_json_get(errors, pattern)) {
        pattern_of(name, SAME_LIST, pattern);
    }
    return error_at(errors, pattern);
}
