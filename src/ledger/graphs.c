#include "ledger/graphs.h"

#include <string.h>

#include "judge/wording.h"
#include "ledger/ledger.h"
#include "report/query.h"

/* The graphs whose lack of a check has been told, which counts once. */
#define UNCHECKED "unchecked graphs"

static int32_t number_of(const gs_json *graph) {
    return (int32_t)gs_json_get_number(graph, "number", -1);
}

static bool is(const gs_json *entry, const char *key) {
    return gs_json_get_bool(entry, key, false);
}

static void cover_unnamed(gs_ledger *ledger, gs_json_doc *doc, int32_t graph, const char *name,
                          gs_coverage_status status) {
    gs_json *labels = gs_json_array(doc), *label = gs_json_push(doc, labels, gs_json_object(doc));
    gs_json_set_string(doc, label, "name", name);
    gs_json_set_bool(doc, label, "internal", true);
    gs_cover_labels(ledger, graph, labels, status);
}

static void close_graph(gs_ledger *ledger, gs_json_doc *doc, const gs_json *graph,
                        bool was_captured, gs_json *entered) {
    const gs_json *waiting = gs_list(graph, "waiting");
    int32_t number = number_of(graph);
    bool has_run = gs_figure(graph, "backward_calls") > 0;
    if (!(gs_figure(graph, "layers") > 0)) {
        if (has_run) {
            gs_cover_labels(ledger, number, gs_list(graph, "gradients"), GS_COVERAGE_FAILED);
        }
        return;
    }
    bool is_unseen = was_captured || !is(graph, "is_recorded");
    bool all_wait = (double)gs_json_count(waiting) == gs_figure(graph, "layers");
    for (size_t i = 0; i < gs_json_count(waiting); i++) {
        const gs_json *layer = gs_json_at(waiting, i);
        if ((is_unseen && !is(layer, "captured")) || (has_run && all_wait) || is(layer, "lost")) {
            gs_cover_labels(ledger, number, gs_list(layer, "gradients"),
                            is(graph, "is_recorded") ? GS_COVERAGE_UNRECORDED : GS_COVERAGE_FAILED);
            gs_json_push(doc, entered, gs_json_integer(doc, (int64_t)i));
        }
    }
    if (is(graph, "is_full")) {
        cover_unnamed(ledger, doc, number,
                      gs_json_format(doc, "further layers of graph %d", (int)number),
                      GS_COVERAGE_UNCHECKED);
    }
    const char *key = gs_json_format(doc, "%d", (int)number);
    if (!(gs_figure(graph, "backward_checks") > 0) &&
        !is(gs_ledger_table(ledger, UNCHECKED), key)) {
        gs_json_set_bool(ledger->doc, gs_ledger_table(ledger, UNCHECKED), key, true);
        gs_ledger_check(ledger, "backward", number, false,
                        all_wait && !gs_json_count(entered)
                            ? "no gradient flowed through it"
                            : "its backward pass could not be recorded");
    }
}

/* A graph of compiled autograd's that ran unheard may have taken over from the backward passes that
 * were judged. Where a layer still waits, that layer rules out a pass. */
static void cover_unheard_capture(gs_ledger *ledger, gs_json_doc *doc, const gs_json *graphs) {
    int32_t last = -1;
    for (size_t i = 0; i < gs_json_count(graphs); i++) {
        const gs_json *graph = gs_json_at(graphs, i), *waiting = gs_list(graph, "waiting");
        if (gs_count_true(waiting, "captured") < gs_json_count(waiting)) {
            return;
        }
        last = number_of(graph) > last ? number_of(graph) : last;
    }
    cover_unnamed(ledger, doc, last, "the gradients of compiled autograd", GS_COVERAGE_UNRECORDED);
}

char *gs_ledger_close_graphs(gs_ledger *ledger, const char *state_json, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *state = gs_json_parse(doc, state_json, strlen(state_json), error);
    if (!state) {
        gs_json_doc_free(doc);
        return NULL;
    }
    const gs_json *graphs = gs_list(state, "graphs"), *captures = gs_json_get(state, "captures");
    if (gs_figure(captures, "now") > gs_figure(captures, "heard")) {
        cover_unheard_capture(ledger, doc, graphs);
    }
    gs_json *entered = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(graphs); i++) {
        close_graph(ledger, doc, gs_json_at(graphs, i),
                    gs_figure(captures, "now") > gs_figure(captures, "before"),
                    gs_json_push(doc, entered, gs_json_array(doc)));
    }
    return gs_json_result(doc, entered, error);
}

char *gs_tell_only_zeros(const char *names_json, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_text note = {0};
    gs_text_add(&note,
                "A wrong factor would not have shown in gradients that were 0 in every check: ");
    gs_text_list(&note, gs_json_argument(doc, names_json));
    gs_text_add(&note, ".");
    gs_json_doc_free(doc);
    return gs_text_take(&note, error);
}
