#include "check.h"
#include "graph/hazards.h"
#include "graph/schedule.h"
#include "graphs.h"
#include "model/random.h"

enum { NODES = 60, ROOTS = 4, DEPTH = 200000 };

static int32_t order[DEPTH];

static int32_t below(uint64_t *state, int32_t limit) {
    return (int32_t)(gs_random_uniform(state) * limit);
}

static gs_graph *random_graph(uint64_t *state) {
    gs_graph *graph = gs_graph_new();
    for (int32_t i = 0; i < NODES; i++) {
        int32_t inputs[] = {GS_NONE, GS_NONE, GS_NONE, GS_NONE};
        for (int32_t k = i ? below(state, 4) : 0; k > 0; k--) {
            inputs[k - 1] = below(state, i);
        }
        add_node(graph, below(state, 3) ? "aten.add" : "aten.sum", F32, ALL, FORWARD, inputs);
    }
    return graph;
}

/* Plays the schedule: each value is made once, and before it is read. */
static void play(const gs_graph *graph, const bool *given, int32_t length, bool *made) {
    for (int32_t place = 0; place < length; place++) {
        int32_t index = order[place];
        const gs_node *node = &graph->nodes[index];
        for (int32_t k = 0; !given[index] && k < node->input_count; k++) {
            CHECK(made[gs_inputs(graph, node)[k]]);
        }
        CHECK(!made[index]);
        made[index] = true;
    }
}

static void test_a_random_graph(uint64_t state) {
    gs_graph *graph = random_graph(&state);
    bool given[NODES];
    for (int32_t i = 0; i < NODES; i++) {
        given[i] = below(&state, 6) == 0;
    }
    int32_t roots[ROOTS];
    bool needed[NODES] = {0};
    for (int32_t r = 0; r < ROOTS; r++) {
        roots[r] = below(&state, NODES);
        needed[roots[r]] = true;
    }
    for (int32_t i = NODES - 1; i >= 0; i--) {
        for (int32_t k = 0; needed[i] && !given[i] && k < graph->nodes[i].input_count; k++) {
            needed[gs_inputs(graph, &graph->nodes[i])[k]] = true;
        }
    }
    bool made[NODES] = {0};
    play(graph, given, gs_schedule(graph, given, roots, ROOTS, order, NULL), made);
    CHECK(memcmp(made, needed, sizeof made) == 0);
    gs_graph_free(graph);
}

static void test_values_are_made_late_and_roots_are_checked(void) {
    gs_graph *graph = gs_graph_new();
    int32_t first = INPUT(graph, F32, FORWARD);
    int32_t second = INPUT(graph, F32, FORWARD);
    int32_t of_first = CAST(graph, F16, FORWARD, first);
    int32_t of_second = CAST(graph, F16, FORWARD, second);
    const bool given[4] = {0};
    int32_t roots[] = {of_second, of_first, 4};
    int32_t expected[] = {second, of_second, first, of_first};
    CHECK(gs_schedule(graph, given, roots, 2, order, NULL) == 4);
    CHECK(memcmp(order, expected, sizeof expected) == 0);
    CHECK(gs_schedule(graph, given, roots, 0, order, NULL) == 0);

    gradsan_error error = {0};
    CHECK(gs_schedule(graph, given, roots, 3, order, &error) == GS_NONE);
    CHECK(error.status == GRADSAN_BAD_ARGUMENT && strstr(error.message, "root 4"));
    gs_graph_free(graph);
}

/* Unless what it is taken through has another reader, and would then have to wait for that. */
static void test_a_statistic_follows_its_value(bool is_shared) {
    gs_graph *graph = gs_graph_new();
    int32_t input = INPUT(graph, BF16, SAVED);
    int32_t first = NODE(graph, "aten.add", BF16, ALL, FORWARD, input, input);
    int32_t wide = CAST(graph, F32, FORWARD, first);
    int32_t of_first = NODE(graph, "aten.var_mean", F32, 1, FORWARD, wide);
    int32_t second = NODE(graph, "aten.add", BF16, ALL, FORWARD, first, input);
    int32_t of_second = NODE(graph, "aten.var_mean", F32, 1, FORWARD, second);
    int32_t user = NODE(graph, "aten.mul", F32, ALL, FORWARD, of_first, is_shared ? wide : input);
    const bool given[7] = {true};
    int32_t roots[] = {of_second, user};
    int32_t early[] = {input, first, wide, of_first, second, of_second, user};
    int32_t late[] = {input, first, second, of_second, wide, of_first, user};
    CHECK(gs_schedule(graph, given, roots, 2, order, NULL) == 7);
    CHECK(memcmp(order, is_shared ? late : early, sizeof late) == 0);
    gs_graph_free(graph);
}

static void test_a_deep_chain_needs_no_stack(void) {
    static bool given[DEPTH];
    gs_graph *graph = gs_graph_new();
    int32_t last = INPUT(graph, BF16, SAVED);
    while (graph->node_count < DEPTH) {
        last = NODE(graph, "aten.view", BF16, ALL, BOTH, last);
    }
    CHECK(gs_schedule(graph, given, &last, 1, order, NULL) == DEPTH);
    bool in_order = true;
    for (int32_t i = 0; i < last; i++) {
        in_order &= order[i] == i;
    }
    CHECK(in_order);
    gs_analysis *analysis = gs_analyse(graph, NULL);
    CHECK(analysis && analysis->hazard_count == 0);
    gs_analysis_free(analysis);
    gs_graph_free(graph);
}

int main(void) {
    for (uint64_t seed = 0; seed < 300; seed++) {
        test_a_random_graph(seed);
    }
    test_values_are_made_late_and_roots_are_checked();
    test_a_statistic_follows_its_value(false);
    test_a_statistic_follows_its_value(true);
    test_a_deep_chain_needs_no_stack();
    return check_result();
}
