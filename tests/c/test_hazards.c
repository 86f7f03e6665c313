#include <stdlib.h>

#include "check.h"
#include "graph/describe.h"
#include "graph/suspects.h"
#include "graphs.h"
#include "json/json.h"

enum { MOST_NODES = 64 };

typedef struct found {
    int32_t count, pin_count;
    gs_hazard first;
    bool pins[MOST_NODES];
} found;

/* Frees the graph. */
static found analyse(gs_graph *graph) {
    gs_analysis *analysis = gs_analyse(graph, NULL);
    found result = {.count = analysis->hazard_count};
    if (result.count) {
        result.first = analysis->hazards[0];
    }
    result.pin_count = gs_plan_pins(analysis, result.pins);
    gs_analysis_free(analysis);
    gs_graph_free(graph);
    return result;
}

static bool is_only(found result, gs_mechanism mechanism, int32_t node, int32_t forward,
                    int32_t backward) {
    return result.count == 1 && result.first.mechanism == mechanism && result.first.node == node &&
           result.first.forward == forward && result.first.backward == backward;
}

static void test_split_rounding(void) {
    gs_graph *graph = gs_graph_new();
    int32_t logits = add_logits(graph, BF16, SAVED);
    log_softmax head = add_log_softmax(graph, logits);
    found result = analyse(graph);
    CHECK(is_only(result, GS_SPLIT_ROUNDING, logits, head.maximum, head.probabilities));
    CHECK(result.first.exponential && result.first.centred && !result.first.notable);
    CHECK(result.pin_count == 1 && result.pins[logits]);
}

static void test_logits_that_cannot_split(void) {
    gs_graph *graph = gs_graph_new();
    add_log_softmax(graph, add_logits(graph, F32, SAVED));
    int32_t x = INPUT(graph, BF16, SAVED);
    add_log_softmax(graph, x);
    add_log_softmax(graph, NODE(graph, "aten.mm", BF16, ALL, SAVED, x, x));
    int32_t logits = add_logits(graph, BF16, FORWARD);
    add_log_softmax(graph, NODE(graph, "gradsan.pin", BF16, ALL, SAVED, logits));
    found result = analyse(graph);
    CHECK(result.count == 0 && result.pin_count == 0);
}

static found normalise(const char *statistic, uint32_t flags) {
    gs_graph *graph = gs_graph_new();
    int32_t x = INPUT(graph, BF16, SAVED);
    int32_t residual = NODE(graph, "aten.add", BF16, ALL, flags, x, x);
    int32_t scale = NODE(graph, statistic, F32, ROWS, SAVED, residual);
    NODE(graph, "aten.mul", F32, ALL, BACKWARD, residual, scale);
    return analyse(graph);
}

static void test_a_recomputed_value_splits_only_if_it_is_stored(void) {
    found unstored = normalise("aten.var", BOTH);
    CHECK(unstored.count == 0 && unstored.pin_count == 1);
    CHECK(normalise("aten.var", BOTH | GS_STORED_FORWARD).count == 1);
    found stored = normalise("aten.var", BOTH | GS_STORED_BACKWARD);
    CHECK(stored.count == 1 && stored.first.centred && !stored.first.exponential);
    found uncentred = normalise("aten.linalg_vector_norm", SAVED);
    CHECK(uncentred.count == 1 && !uncentred.first.centred);
}

static void test_tie_mask(void) {
    gs_graph *graph = gs_graph_new();
    int32_t x = INPUT(graph, BF16, SAVED);
    int32_t sum = NODE(graph, "aten.add", BF16, ALL, SAVED, x, x);
    int32_t mask = add_tie_mask(graph, sum);
    add_tie_mask(graph, x);
    add_tie_mask(graph, add_logits(graph, F32, SAVED));
    int32_t product = NODE(graph, "aten.mul", BF16, ALL, FORWARD, x, x);
    add_tie_mask(graph, NODE(graph, "gradsan.pin", BF16, ALL, SAVED, product));
    found result = analyse(graph);
    CHECK(is_only(result, GS_TIE_MASK, mask - 1, sum, mask));
    CHECK(result.pin_count == 1 && result.pins[sum]);
}

static void test_repeated_random_draw(void) {
    gs_graph *graph = gs_graph_new();
    int32_t seed = NODE(graph, "prims.inductor_seeds", GRADSAN_INT64, 1, SAVED, GS_NONE);
    NODE(graph, "prims.inductor_random", F32, ALL, BOTH | GS_TAG_RANDOM, seed);
    NODE(graph, "aten.rand", F32, ALL, BACKWARD | GS_TAG_RANDOM, GS_NONE);
    int32_t draw = NODE(graph, "aten.rand", F32, ALL, BOTH | GS_TAG_RANDOM, GS_NONE);
    found result = analyse(graph);
    CHECK(is_only(result, GS_REPEATED_RANDOM_DRAW, draw, GS_NONE, draw) && result.first.notable);
}

static void test_mutated_recompute(void) {
    gs_graph *graph = gs_graph_new();
    int32_t buffer = INPUT(graph, F32, SAVED);
    int32_t untouched = INPUT(graph, F32, SAVED);
    int32_t snapshot = NODE(graph, "aten.clone", F32, ALL, SAVED, buffer);
    NODE(graph, "aten.mul", F32, ALL, BOTH, snapshot, untouched);
    int32_t view = NODE(graph, "aten.view", F32, ALL, BOTH, buffer);
    int32_t reader = NODE(graph, "aten.mul", F32, ALL, BOTH, untouched, view);
    int32_t update = NODE(graph, "aten.add", F32, ALL, FORWARD, buffer, untouched);
    NODE(graph, "aten.copy_", F32, ALL, FORWARD, buffer, update);
    found result = analyse(graph);
    CHECK(is_only(result, GS_MUTATED_RECOMPUTE, reader, update, reader) && result.first.notable);
}

/* Nodes 1 and 2 are the products, and the first one's origin is 1. */
static found differentiate(int32_t forward_dtype, int32_t backward_dtype, int32_t origin) {
    gs_graph *graph = gs_graph_new();
    int32_t x = INPUT(graph, forward_dtype, SAVED);
    int32_t product = NODE(graph, "aten.mm", forward_dtype, ALL, FORWARD, x, x);
    int32_t derivative = NODE(graph, "aten.mm", backward_dtype, ALL, BACKWARD, x, x);
    graph->nodes[product].origin = 1;
    graph->nodes[derivative].origin = origin;
    return analyse(graph);
}

static void test_backward_autocast(void) {
    found half = differentiate(F32, F16, 1);
    CHECK(is_only(half, GS_BACKWARD_AUTOCAST, 1, GS_NONE, 2) && half.first.notable);
    found wide_range = differentiate(F32, BF16, 1);
    CHECK(wide_range.count == 1 && !wide_range.first.notable);
    CHECK(differentiate(F16, F16, 1).count == 0 && differentiate(F32, F32, 1).count == 0);
    CHECK(differentiate(F32, F16, 0).count == 0 && differentiate(F32, F16, GS_NONE).count == 0);
    CHECK(differentiate(F32, F16, INT32_MAX).count == 0);
}

static found scatter(int32_t dtype, int64_t elements, uint32_t tag) {
    gs_graph *graph = gs_graph_new();
    int32_t zeros = NODE(graph, "aten.full", dtype, elements, BACKWARD, GS_NONE);
    int32_t updates = INPUT(graph, dtype, BACKWARD);
    NODE(graph, "aten.index_put", dtype, elements, BACKWARD | tag, zeros, updates);
    return analyse(graph);
}

static void test_low_precision_scatter(void) {
    found crowded = scatter(BF16, 4, GS_TAG_ACCUMULATES);
    CHECK(is_only(crowded, GS_LOW_PRECISION_SCATTER, 2, GS_NONE, GS_NONE) && crowded.first.notable);
    found sparse = scatter(BF16, ALL, GS_TAG_ACCUMULATES);
    CHECK(sparse.count == 1 && !sparse.first.notable);
    CHECK(!scatter(BF16, 0, GS_TAG_ACCUMULATES).first.notable);
    CHECK(scatter(F32, 4, GS_TAG_ACCUMULATES).count == 0 && scatter(BF16, 4, 0).count == 0);
}

static void test_two_heads_are_told_apart(void) {
    gs_graph *graph = gs_graph_new();
    int32_t logits = add_logits(graph, BF16, SAVED);
    log_softmax head = add_log_softmax(graph, logits);
    int32_t other_logits = add_logits(graph, BF16, SAVED);
    log_softmax other = add_log_softmax(graph, other_logits);
    gs_analysis *analysis = gs_analyse(graph, NULL);

    bool marks[MOST_NODES] = {0};
    marks[head.log_sum] = true;
    gs_trace_mismatches(analysis, marks);
    CHECK(marks[logits] && !marks[logits - 1] && !marks[other_logits]);
    gs_find_statistics(analysis, other_logits, marks);
    CHECK(marks[other.maximum] && marks[other.log_sum]);
    CHECK(!marks[other.output] && !marks[head.log_sum]);

    uint8_t outcomes[MOST_NODES] = {0};
    outcomes[other.gradient] = GS_WRONG;
    int32_t suspects[MOST_NODES];
    bool implicated[2];
    CHECK(gs_rank_suspects(analysis, outcomes, suspects, implicated, NULL) > 0);
    CHECK(!implicated[0] && implicated[1]);
    gs_analysis_free(analysis);
    gs_graph_free(graph);
}

static void test_suspects_are_ranked(void) {
    gs_graph *graph = gs_graph_new();
    int32_t x = INPUT(graph, F32, SAVED);
    int32_t cleared = NODE(graph, "aten.sort", F32, ALL, SAVED, x);
    int32_t shared = NODE(graph, "aten.topk", F32, ALL, BACKWARD, cleared);
    int32_t right = NODE(graph, "aten.neg", F32, ALL, BACKWARD, shared);
    int32_t view = NODE(graph, "aten.view", F32, ALL, BACKWARD, shared);
    int32_t product = NODE(graph, "aten.mm", F32, ALL, BACKWARD, view, x);
    int32_t lineless = NODE(graph, "aten.abs", F32, ALL, BACKWARD, product);
    int32_t sum = NODE(graph, "aten.add", F32, ALL, BACKWARD, lineless, x);
    int32_t rare = NODE(graph, "aten.index_add", F32, ALL, BACKWARD, sum, x);
    graph->nodes[lineless].site = GS_NONE;
    uint8_t outcomes[MOST_NODES] = {0};
    outcomes[cleared] = outcomes[right] = GS_RIGHT;
    outcomes[rare] = GS_WRONG;

    gs_analysis *analysis = gs_analyse(graph, NULL);
    int32_t suspects[MOST_NODES] = {0};
    int32_t expected[] = {rare, sum, product, view, shared};
    CHECK(gs_rank_suspects(analysis, outcomes, suspects, NULL, NULL) == GS_COUNT(expected));
    CHECK(memcmp(suspects, expected, sizeof expected) == 0);
    gs_analysis_free(analysis);
    gs_graph_free(graph);
}

static bool says(const gs_json *entry, const char *key, const char *text) {
    return strcmp(gs_json_get_string(entry, key, "null"), text) == 0;
}

static void test_descriptions_keep_any_text(void) {
    const gs_site odd = {"a\"b\\\n%s%n.py", "</script>\x1b[2J\"}], \xc3\xa9", "cut \xff", 41};
    gs_graph *graph = gs_graph_new();
    int32_t logits = add_logits(graph, BF16, SAVED);
    log_softmax head = add_log_softmax(graph, logits);
    graph->nodes[logits].site = gs_graph_add_site(graph, &odd, NULL);
    graph->nodes[head.probabilities].site = GS_NONE;
    gs_analysis *analysis = gs_analyse(graph, NULL);
    char *text = gs_describe_hazards(analysis, NULL);

    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *entry = gs_json_at(gs_json_parse(doc, text, strlen(text), NULL), 0);
    CHECK(says(entry, "mechanism", "split-rounding") && says(entry, "stage", "inductor-codegen"));
    CHECK(says(entry, "file", odd.file) && says(entry, "source", odd.source));
    CHECK(says(entry, "module", "cut \xef\xbf\xbd") && gs_json_get_number(entry, "line", 0) == 41);
    const gs_json *path = gs_json_get(entry, "path");
    CHECK(gs_json_count(path) == 3 && says(gs_json_at(path, 0), "dtype", "bfloat16"));
    CHECK(says(gs_json_at(path, 1), "op", "aten.amax") &&
          says(gs_json_at(path, 1), "pass", "forward"));
    CHECK(says(gs_json_at(path, 2), "pass", "backward"));
    CHECK(gs_json_type_of(gs_json_get(gs_json_at(path, 2), "line")) == GS_JSON_NULL);
    gs_json_doc_free(doc);
    free(text);
    gs_analysis_free(analysis);
    gs_graph_free(graph);
}

static void test_operators_with_no_inputs_are_harmless(void) {
    static const char *const OPS[] = {"aten.view",      "aten.amax",   "aten.eq", "aten.copy_",
                                      "aten.index_add", "gradsan.pin", "aten.mm"};
    gs_graph *graph = gs_graph_new();
    for (size_t i = 0; i < GS_COUNT(OPS); i++) {
        int32_t node = NODE(graph, OPS[i], BF16, ALL, BOTH | SAVED, GS_NONE);
        NODE(graph, "aten.eq", GRADSAN_BOOL, ALL, BACKWARD, node, node);
    }
    CHECK(analyse(graph).count == 0 && analyse(gs_graph_new()).count == 0);
}

int main(void) {
    test_split_rounding();
    test_logits_that_cannot_split();
    test_a_recomputed_value_splits_only_if_it_is_stored();
    test_tie_mask();
    test_repeated_random_draw();
    test_mutated_recompute();
    test_backward_autocast();
    test_low_precision_scatter();
    test_two_heads_are_told_apart();
    test_suspects_are_ranked();
    test_descriptions_keep_any_text();
    test_operators_with_no_inputs_are_harmless();
    return check_result();
}
