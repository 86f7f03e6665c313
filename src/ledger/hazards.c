#include "ledger/hazards.h"

#include <math.h>
#include <string.h>

#define SHOWN_HAZARDS 3

/* A hazard is growing towards a fault once its error is this large, and this many times its first.
 */
#define GROWING_ERROR 0.005
#define GROWING_FACTOR 3.0

static bool same_text(const gs_json *a, const gs_json *b, const char *key) {
    return strcmp(gs_json_get_string(a, key, ""), gs_json_get_string(b, key, "")) == 0;
}

/* NULL if memory ran out. */
static gs_json *find_or_add(gs_ledger *ledger, int32_t graph, const gs_json *hazard) {
    gs_text name = {0};
    gs_text_format(&name, "%d %s %s", graph, gs_json_get_string(hazard, "mechanism", ""),
                   gs_json_get_string(hazard, "node", ""));
    gs_json *known = gs_ledger_find(ledger, "hazards", name.data);
    if (!known && !name.failed) {
        known = gs_ledger_add(ledger, "hazards", name.data, gs_json_copy(ledger->doc, hazard));
        gs_json_set_integer(ledger->doc, known, "graph", graph);
    }
    gs_text_free(&name);
    return known;
}

static void update_figures(gs_json_doc *doc, gs_json *known, const gs_json *hazard) {
    static const char *const KEYS[] = {"error", "magnitude", "magnitude_at_5_percent", "notable"};
    for (size_t i = 0; i < GS_COUNT(KEYS); i++) {
        gs_json_set(doc, known, KEYS[i], gs_json_copy(doc, gs_json_get(hazard, KEYS[i])));
    }
}

/* Returns false if the history is too long to take a point this soon. */
static bool extend_history(gs_json_doc *doc, gs_json *known, const gs_json *hazard, int64_t step,
                           int64_t optimizer_step) {
    gs_json *history = gs_report_list(doc, known, "history");
    size_t length = gs_json_count(history);
    if (!gs_series_takes(length, gs_json_get_number(gs_json_at(history, length - 1), "step", 0),
                         (double)step)) {
        return false;
    }
    gs_json *point = gs_json_push(doc, history, gs_json_object(doc));
    gs_json_set_integer(doc, point, "step", step);
    gs_json_set_integer(doc, point, "optimizer_step", optimizer_step);
    gs_json_set_number(doc, point, "error", gs_json_get_number(hazard, "error", NAN));
    gs_json_set_number(doc, point, "magnitude", gs_json_get_number(hazard, "magnitude", NAN));
    return true;
}

static bool begins_to_grow(gs_json_doc *doc, gs_json *known, int64_t step, int64_t optimizer_step) {
    double first = gs_json_get_number(gs_json_at(gs_json_get(known, "history"), 0), "error", NAN);
    double error = gs_json_get_number(known, "error", 0);
    if (gs_json_get(known, "growing_since") ||
        !(error >= GROWING_ERROR && error >= GROWING_FACTOR * first)) {
        return false;
    }
    gs_json_set_integer(doc, known, "growing_since", step);
    gs_json_set_integer(doc, known, "growing_since_optimizer_step", optimizer_step);
    return true;
}

char *gs_ledger_hazards(gs_ledger *ledger, int32_t graph, int64_t step, int64_t optimizer_step,
                        const char *hazards_json, gradsan_error *error) {
    gs_json_doc *scratch = gs_json_doc_new();
    const gs_json *hazards = gs_json_parse(scratch, hazards_json, strlen(hazards_json), error);
    gs_json *growing = gs_json_array(scratch);
    for (size_t i = 0; i < gs_json_count(hazards); i++) {
        const gs_json *hazard = gs_json_at(hazards, i);
        gs_json *known = find_or_add(ledger, graph, hazard);
        if (!known) {
            gs_no_memory(error);
            hazards = NULL;
            break;
        }
        if (!gs_json_get(hazard, "error") ||
            (step >= 0 && !extend_history(ledger->doc, known, hazard, step, optimizer_step))) {
            continue;
        }
        update_figures(ledger->doc, known, hazard);
        if (begins_to_grow(ledger->doc, known, step, optimizer_step)) {
            gs_json_push(scratch, growing, gs_json_copy(scratch, known));
        }
    }
    char *json = hazards ? gs_json_dump(scratch, growing, error) : NULL;
    gs_json_doc_free(scratch);
    return json;
}

/* A notable hazard with no estimate is one that is wrong at any magnitude. */
static double urgency(const gs_json *hazard) {
    bool notable = gs_json_get_bool(hazard, "notable", false);
    double error = gs_json_get_number(hazard, "error", notable ? 1.0 : 0.0);
    return (notable ? 2.0 : 0.0) + fmin(error, 1.0);
}

static bool is_more_urgent(const gs_json *a, const gs_json *b) {
    return urgency(a) > urgency(b);
}

void gs_rank_hazards(gs_json_doc *doc, gs_json *hazards) {
    gs_json_sort(doc, hazards, is_more_urgent);
    const gs_json *shown[SHOWN_HAZARDS] = {0};
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(hazards); i++) {
        gs_json *hazard = gs_json_at(hazards, i);
        bool show = count < SHOWN_HAZARDS && gs_json_get_bool(hazard, "notable", false);
        /* One line of a repeated block is a hazard in every layer, and is shown once. */
        for (size_t k = 0; k < count; k++) {
            show &= !(
                same_text(shown[k], hazard, "file") && same_text(shown[k], hazard, "mechanism") &&
                gs_json_get_number(shown[k], "line", -1) == gs_json_get_number(hazard, "line", -1));
        }
        gs_json_set_bool(doc, hazard, "notable", show);
        if (show) {
            shown[count++] = hazard;
        }
    }
}
