#include "check.h"
#include "graph/hazards.h"
#include "graph/schedule.h"
#include "graphs.h"
#include "model/random.h"

enum { NODES = 60, ROOTS = 4, DEPTH = 200000 };

static int32_t order[DEPTH], last_use[DEPTH];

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
        add_node(graph, "aten.add", F32, ALL, FORWARD, inputs);
    }
    return graph;
}

/* Plays the schedule: each value is made once, is alive when read, and dies with its last reader.
 */
static void play(const gs_graph *graph, const bool *given, int32_t length, bool *made) {
    int32_t last_seen[NODES] = {0};
    for (int32_t place = 0; place < length; place++) {
        int32_t index = order[place];
        const gs_node *node = &graph->nodes[index];
        for (int32_t k = 0; !given[index] && k < node->input_count; k++) {
            int32_t input = gs_inputs(graph, node)[k];
            CHECK(made[input] && last_use[input] >= place);
            last_seen[input] = place;
        }
        CHECK(!made[index]);
        made[index] = true;
        last_seen[index] = place;
    }
    for (int32_t i = 0; i < NODES; i++) {
        CHECK(last_use[i] == (made[i] ? last_seen[i] : GS_NONE));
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
    play(graph, given, gs_schedule(graph, given, roots, ROOTS, order, last_use, NULL), made);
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
    CHECK(gs_schedule(graph, given, roots, 2, order, last_use, NULL) == 4);
    CHECK(memcmp(order, expected, sizeof expected) == 0);
    CHECK(gs_schedule(graph, given, roots, 0, order, last_use, NULL) == 0);

    gradsan_error error = {0};
    CHECK(gs_schedule(graph, given, roots, 3, order, last_use, &error) == GS_NONE);
    CHECK(error.status == GRADSAN_BAD_ARGUMENT && strstr(error.message, "root 4"));
    gs_graph_free(graph);
}

static void test_a_deep_chain_needs_no_stack(void) {
    static bool given[DEPTH];
    gs_graph *graph = gs_graph_new();
    int32_t last = INPUT(graph, BF16, SAVED);
    while (graph->node_count < DEPTH) {
        last = NODE(graph, "aten.view", BF16, ALL, BOTH, last);
    }
    CHECK(gs_schedule(graph, given, &last, 1, order, last_use, NULL) == DEPTH);
    bool in_order = true;
    for (int32_t i = 0; i < last; i++) {
        in_order &= order[i] == i && last_use[i] == i + 1;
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
    test_a_deep_chain_needs_no_stack();
    return check_result();
}
