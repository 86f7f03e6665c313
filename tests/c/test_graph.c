#include "check.h"
#include "graphs.h"

static void test_operators_are_classified(void) {
    static const struct {
        const char *op;
        uint32_t flags;
        gs_kind kind;
    } CASES[] = {
        {"aten.amax", 0, GS_KIND_EXTREMUM},
        {"aten.amax", GS_TAG_INPUT, GS_KIND_INPUT},
        {"aten.amax", GS_TAG_INPUT | GS_TAG_SYMBOL, GS_KIND_SYMBOL},
        {"aten.exp", GS_TAG_POINTWISE, GS_KIND_EXP},
        {"aten.expand", GS_TAG_VIEW, GS_KIND_VIEW},
        {"aten.maximum", GS_TAG_POINTWISE, GS_KIND_POINTWISE},
        {"aten.ma", 0, GS_KIND_OPAQUE},
        {"aten.permute", GS_TAG_VIEW, GS_KIND_RESHAPE},
        {"aten.copy", 0, GS_KIND_POINTWISE},
        {"aten.copy_", 0, GS_KIND_MUTATION},
        {"aten.index_put", 0, GS_KIND_OPAQUE},
        {"aten.index_put", GS_TAG_ACCUMULATES, GS_KIND_SCATTER_ADD},
        {"aten.bernoulli", GS_TAG_RANDOM | GS_TAG_POINTWISE, GS_KIND_RANDOM},
        {"prims.inductor_random", GS_TAG_RANDOM, GS_KIND_SEEDED},
        {"aten._scaled_dot_product_flash_attention", GS_TAG_RANDOM, GS_KIND_ATTENTION},
        {"_c10d_functional.all_reduce", 0, GS_KIND_EFFECT},
        {"higher_order.cond", GS_TAG_SUBGRAPH, GS_KIND_SUBGRAPH},
        {"mine.amax", GS_TAG_POINTWISE, GS_KIND_NATIVE},
        {"amax", 0, GS_KIND_NATIVE},
        {"", 0, GS_KIND_NATIVE},
    };
    for (size_t i = 0; i < GS_COUNT(CASES); i++) {
        gs_node node = {.op = CASES[i].op, .dtype = F32, .flags = CASES[i].flags};
        check_that(gs_classify(&node) == CASES[i].kind, CASES[i].op, __FILE__, __LINE__);
    }
}

static void test_invalid_nodes_are_refused(void) {
    static const struct {
        gs_node node;
        int32_t input;
        const char *cause;
    } CASES[] = {
        {{.op = "aten.neg"}, 0, "needs a name"},
        {{.name = "bad"}, 0, "an operator"},
        {{.name = "bad", .op = "aten.neg", .dtype = 99}, 0, "bad has an unknown dtype"},
        {{.name = "bad", .op = "aten.neg", .site = 1}, 0, "unknown site"},
        {{.name = "bad", .op = "aten.neg", .site = -2}, 0, "unknown site"},
        {{.name = "bad", .op = "aten.neg", .input_count = 1}, 1, "does not precede"},
        {{.name = "bad", .op = "aten.neg", .input_count = 1}, -1, "does not precede"},
    };
    gs_graph *graph = gs_graph_new();
    INPUT(graph, F32, FORWARD);
    for (size_t i = 0; i < GS_COUNT(CASES); i++) {
        gradsan_error error = {0};
        CHECK(gs_graph_add(graph, &CASES[i].node, &CASES[i].input, &error) == GS_NONE);
        CHECK(error.status == GRADSAN_BAD_ARGUMENT && strstr(error.message, CASES[i].cause));
    }
    CHECK(graph->node_count == 1 && graph->input_count == 0);
    gs_graph_set_flags(graph, 1, GS_SAVED);
    gs_graph_set_flags(graph, GS_NONE, GS_SAVED);
    gs_graph_set_flags(graph, 0, BACKWARD);
    CHECK((graph->nodes[0].flags & (BOTH | SAVED)) == BOTH);
    CHECK(graph->node_count == 1 && graph->nodes[0].kind == GS_KIND_INPUT);
    gs_graph_free(graph);
    gs_graph_free(NULL);
}

static void test_strings_are_copied_and_survive_growth(void) {
    static char source[100000];
    memset(source, 'x', sizeof source - 1);
    gs_graph *graph = gs_graph_new();
    CHECK(gs_graph_add_site(graph, &(gs_site){.source = source}, NULL) == 0);
    source[0] = '\0';
    int32_t last = INPUT(graph, F32, FORWARD);
    for (int i = 0; i < 5000; i++) {
        last = NODE(graph, "aten.add", F32, ALL, FORWARD, last, 0);
    }
    CHECK(strlen(graph->sites[0].source) == sizeof source - 1 && !graph->sites[0].file);
    CHECK(strcmp(graph->nodes[1].name, "n1") == 0 && strcmp(graph->nodes[last].name, "n5000") == 0);
    CHECK(gs_operand(graph, &graph->nodes[last]) == last - 1);
    CHECK(gs_operand(graph, &graph->nodes[0]) == GS_NONE);
    gs_graph_free(graph);
}

static void test_the_precision_is_the_narrowest_floating_dtype(void) {
    gs_graph *graph = gs_graph_new();
    INPUT(graph, GRADSAN_INT8, FORWARD);
    INPUT(graph, GS_NONE, FORWARD);
    CHECK(gs_graph_precision(graph) == GRADSAN_FLOAT64);
    INPUT(graph, F16, FORWARD);
    INPUT(graph, F32, FORWARD);
    CHECK(gs_graph_precision(graph) == GRADSAN_FLOAT16);
    INPUT(graph, BF16, FORWARD);
    CHECK(gs_graph_precision(graph) == GRADSAN_BFLOAT16);
    gs_graph_free(graph);
}

static bool may_skip(const gs_graph *graph, int32_t node) {
    return gs_node_may_skip_rounding(graph, &graph->nodes[node]);
}

static void test_which_roundings_may_be_skipped(void) {
    gs_graph *graph = gs_graph_new();
    int32_t x = INPUT(graph, BF16, FORWARD);
    int32_t size = NODE(graph, "aten.sym_size", GS_NONE, 1, GS_TAG_SYMBOL, x);
    CHECK(!may_skip(graph, x));
    CHECK(may_skip(graph, NODE(graph, "aten.add", BF16, ALL, FORWARD, x, x)));
    CHECK(may_skip(graph, CAST(graph, F16, FORWARD, x)));
    CHECK(!may_skip(graph, CAST(graph, F32, FORWARD, x)));
    CHECK(may_skip(graph, add_logits(graph, BF16, FORWARD)));
    CHECK(!may_skip(graph, NODE(graph, "aten.convolution", BF16, ALL, FORWARD, x, x, size)));
    CHECK(!may_skip(graph, NODE(graph, "gradsan.pin", BF16, ALL, FORWARD, x)));
    int32_t narrowed = CAST(graph, GRADSAN_FLOAT8_E5M2, FORWARD, x);
    CHECK(graph->nodes[narrowed].kind == GS_KIND_PIN);
    gs_graph_free(graph);
}

int main(void) {
    test_operators_are_classified();
    test_invalid_nodes_are_refused();
    test_strings_are_copied_and_survive_growth();
    test_the_precision_is_the_narrowest_floating_dtype();
    test_which_roundings_may_be_skipped();
    return check_result();
}
