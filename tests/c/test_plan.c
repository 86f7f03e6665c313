/* Carries out plans for random graphs, on which elements exist and not on their values. */
#include <stdlib.h>

#include "check.h"
#include "graphs.h"
#include "memory/plan.h"
#include "model/random.h"

enum { NODES = 40, ROOTS = 3, TALL = 12, WIDE = 10, ELEMENTS = TALL * WIDE, WIDE_SIZE = 4 };

typedef struct problem {
    gs_graph *graph;
    gs_value values[NODES];
    gs_reading readings[2 * NODES];
    int32_t roots[ROOTS];
} problem;

static int32_t below(uint64_t *state, int32_t limit) {
    return (int32_t)(gs_random_uniform(state) * limit);
}

static gs_value matrix(uint32_t flags) {
    return (gs_value){ELEMENTS, {TALL, WIDE}, .rank = 2, .axes = 2, .flags = flags};
}

/* Inputs, sums of two values, shifts by three rows, and kernels that cannot be cut. */
static void pose(problem *made, uint64_t state) {
    made->graph = gs_graph_new();
    for (int32_t i = 0; i < NODES; i++) {
        int32_t kind = i < 3 ? 0 : below(&state, 8);
        int32_t near = i - 1 - below(&state, i < 4 ? 1 : 4);
        gs_reading *reading = &made->readings[made->graph->input_count];
        reading[0] = reading[1] = (gs_reading){.axis = {0, 1}, .offset = {kind == 1 ? 3 : 0}};
        if (kind == 0) {
            INPUT(made->graph, F32, FORWARD);
            made->values[i] = matrix(below(&state, 2) ? GS_VALUE_ON_HOST : GS_VALUE_ON_DEVICE);
        } else {
            NODE(made->graph, "aten.add", F32, ELEMENTS, FORWARD, near, below(&state, i));
            made->values[i] = matrix(GS_VALUE_PORTABLE | (kind == 2 ? 0 : GS_VALUE_CUTTABLE));
        }
    }
    for (int32_t r = 0; r < ROOTS; r++) {
        made->roots[r] = NODES - 1 - 5 * r;
    }
}

typedef struct state {
    bool on_device[NODES], on_host[NODES], has_piece[NODES];
    gs_box piece[NODES];
    int yielded[NODES][TALL][WIDE], written[NODES][TALL][WIDE];
} state;

static bool holds(const gs_box *outer, const gs_box *inner) {
    return outer->start[0] <= inner->start[0] && inner->stop[0] <= outer->stop[0] &&
           outer->start[1] <= inner->start[1] && inner->stop[1] <= outer->stop[1];
}

static void mark(int counts[TALL][WIDE], const gs_box *box) {
    for (int64_t row = box->start[0]; row < box->stop[0]; row++) {
        for (int64_t column = box->start[1]; column < box->stop[1]; column++) {
            counts[row][column]++;
        }
    }
}

static bool is_covered_once(int counts[TALL][WIDE]) {
    for (int i = 0; i < ELEMENTS; i++) {
        if (counts[i / WIDE][i % WIDE] != 1) {
            return false;
        }
    }
    return true;
}

static void check_piece(const problem *posed, const state *now, const gs_node *node,
                        const gs_box *boxes) {
    for (int32_t k = 0; k < node->input_count; k++) {
        int32_t input = gs_inputs(posed->graph, node)[k];
        int64_t start = boxes[0].start[0] + posed->readings[node->first_input + k].offset[0];
        CHECK(boxes[1 + k].start[0] == (start < TALL ? start : TALL));
        CHECK(now->has_piece[input] ? holds(&now->piece[input], &boxes[1 + k])
                                    : now->on_device[input]);
    }
}

static void take(const problem *posed, state *now, const gs_step *step, const gs_box *boxes) {
    static const gs_box ALL_OF_IT = {.stop = {TALL, WIDE}};
    int32_t index = step->node;
    const gs_node *node = &posed->graph->nodes[index];
    switch (step->action) {
    case GS_DO_RUN:
    case GS_DO_RUN_ON_HOST:
        for (int32_t k = 0; k < node->input_count; k++) {
            int32_t input = gs_inputs(posed->graph, node)[k];
            CHECK(now->on_device[input] || (step->action != GS_DO_RUN && now->on_host[input]));
        }
        (step->action == GS_DO_RUN ? now->on_device : now->on_host)[index] = true;
        break;
    case GS_DO_LOAD:
        now->on_device[index] = CHECK(now->on_host[index] && !now->on_device[index]);
        break;
    case GS_DO_STORE:
    case GS_DO_FREE:
        CHECK(now->on_device[index] || step->action == GS_DO_FREE);
        now->on_device[index] = false;
        now->on_host[index] = step->action == GS_DO_STORE || node->kind == GS_KIND_INPUT;
        break;
    case GS_DO_YIELD:
        CHECK(now->on_device[index] || now->on_host[index]);
        mark(now->yielded[index], &ALL_OF_IT);
        break;
    case GS_DO_FETCH:
    case GS_DO_PIECE:
        CHECK(!now->has_piece[index] && (step->action == GS_DO_PIECE || now->on_host[index]));
        check_piece(posed, now, step->action == GS_DO_PIECE ? node : &(gs_node){0}, boxes);
        now->has_piece[index] = true;
        now->piece[index] = boxes[0];
        break;
    case GS_DO_DROP:
        now->has_piece[index] = !CHECK(now->has_piece[index]);
        break;
    case GS_DO_YIELD_PIECE:
    case GS_DO_WRITE:
    case GS_DO_WRITE_TO_HOST:
        CHECK(now->has_piece[index] && holds(&now->piece[index], boxes));
        mark(step->action == GS_DO_YIELD_PIECE ? now->yielded[index] : now->written[index], boxes);
        now->on_device[index] = step->action == GS_DO_WRITE;
        now->on_host[index] = step->action == GS_DO_WRITE_TO_HOST;
        break;
    case GS_DO_CLOSE:
        CHECK(is_covered_once(now->written[index]));
    }
}

static void test_a_random_graph(uint64_t seed, int64_t budget) {
    problem posed;
    pose(&posed, seed);
    gs_demand demand = {posed.values, posed.readings, posed.roots, ROOTS, 2,
                        WIDE_SIZE,    budget,         budget,      0};
    gs_plan *plan = gs_plan_replay(posed.graph, &demand, NULL);
    state *now = calloc(1, sizeof *now);
    for (int32_t i = 0; i < NODES; i++) {
        now->on_host[i] = posed.graph->nodes[i].kind == GS_KIND_INPUT;
    }
    for (int32_t s = 0; s < plan->step_count; s++) {
        take(&posed, now, &plan->steps[s],
             plan->boxes ? plan->boxes + plan->steps[s].first_box : NULL);
    }
    for (int32_t r = 0; r < ROOTS; r++) {
        CHECK(is_covered_once(now->yielded[posed.roots[r]]));
    }
    for (int32_t i = 0; i < NODES; i++) {
        CHECK(!now->on_device[i] && !now->has_piece[i]);
    }
    CHECK(plan->peak <= budget + budget / 2);
    CHECK(plan->plain || budget < 2 * NODES * ELEMENTS * WIDE_SIZE);
    free(now);
    gs_plan_free(plan);
    gs_graph_free(posed.graph);
}

static void test_a_plan_is_refused_if_copies_cost_less(uint64_t seed) {
    problem posed;
    pose(&posed, seed);
    gs_demand demand = {
        posed.values, posed.readings, posed.roots, ROOTS, 2, WIDE_SIZE, 600, 1 << 20, 0};
    gs_plan *cramped = gs_plan_replay(posed.graph, &demand, NULL);
    demand.or_copy = INT64_C(1) << 40;
    gs_plan *cheaper = gs_plan_replay(posed.graph, &demand, NULL);
    demand.or_copy = demand.budget;
    gs_plan *dearer = gs_plan_replay(posed.graph, &demand, NULL);
    demand.budget = demand.limit;
    gs_plan *roomy = gs_plan_replay(posed.graph, &demand, NULL);
    CHECK(!cramped->refused && !cheaper->refused && cheaper->work == cramped->work);
    CHECK(!roomy->refused && roomy->plain && (dearer->refused || dearer->work <= cramped->work));
    gs_plan_free(cramped);
    gs_plan_free(cheaper);
    gs_plan_free(dearer);
    gs_plan_free(roomy);
    gs_graph_free(posed.graph);
}

/* Rows of 3 × 511 tokens are cut where a sample ends, since a piece across that needs both. */
static void test_a_reshape_is_cut_between_its_rows(void) {
    enum { TOKENS = 511, SAMPLES = 3, WORDS = 50000 };
    int64_t elements = (int64_t)SAMPLES * TOKENS * WORDS;
    gs_graph *graph = gs_graph_new();
    int32_t wide = CAST(graph, F32, FORWARD, INPUT(graph, BF16, FORWARD));
    int32_t flat = NODE(graph, "aten.view", F32, elements, FORWARD, wide);
    int32_t root = NODE(graph, "aten.amax", F32, SAMPLES * TOKENS, FORWARD, flat);
    gs_value values[] = {
        {elements, {SAMPLES, TOKENS, WORDS}, 3, 3, .flags = GS_VALUE_ON_DEVICE},
        {elements, {SAMPLES, TOKENS, WORDS}, 3, 3, .flags = GS_VALUE_CUTTABLE},
        {elements, {SAMPLES * TOKENS, WORDS}, 2, 2, .flags = GS_VALUE_CUTTABLE | GS_VALUE_RESHAPES},
        {SAMPLES * TOKENS, {SAMPLES * TOKENS}, 1, 1, .flags = GS_VALUE_CUTTABLE}};
    gs_reading readings[] = {{.axis = {0, 1, 2}}, {.axis = {0}}, {.axis = {0, GS_NONE}}};
    gs_demand demand = {values, readings, &root, 1, 1, WIDE_SIZE, 100 << 20, 100 << 20, 0};
    gs_plan *plan = gs_plan_replay(graph, &demand, NULL);
    int64_t tokens = 0;
    for (const gs_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const gs_box *box = &plan->boxes[step->first_box];
        if (step->action == GS_DO_PIECE && step->node == wide) {
            tokens += (box->stop[0] - box->start[0]) * (box->stop[1] - box->start[1]);
        }
    }
    CHECK(tokens == SAMPLES * TOKENS && plan->peak <= demand.budget);
    gs_plan_free(plan);

    gradsan_error error = {0};
    root = 99;
    CHECK(!gs_plan_replay(graph, &demand, &error));
    CHECK_HAS(error.message, "not a node");
    gs_graph_free(graph);
}

/* The gradient of the logits has two readers: a sum over its rows, and one over its columns. */
static void test_readers_of_one_large_value_share_its_pieces(void) {
    enum { TOKENS = 4096, WORDS = 50000 };
    int64_t elements = (int64_t)TOKENS * WORDS;
    gs_graph *graph = gs_graph_new();
    int32_t large = NODE(graph, "aten.exp", F32, elements, FORWARD, INPUT(graph, F32, FORWARD));
    int32_t by_word = NODE(graph, "aten.sum", F32, WORDS, FORWARD, large);
    int32_t between = NODE(graph, "aten.neg", F32, WORDS, FORWARD, by_word);
    int32_t roots[] = {between, NODE(graph, "aten.sum", F32, TOKENS, FORWARD, large)};
    gs_value values[] = {{elements, {TOKENS, WORDS}, 2, 2, .flags = GS_VALUE_ON_DEVICE},
                         {elements, {TOKENS, WORDS}, 2, 2, .flags = GS_VALUE_CUTTABLE},
                         {WORDS, {WORDS, TOKENS}, 1, 2, .flags = GS_VALUE_CUTTABLE},
                         {WORDS, {WORDS}, 1, 1, .flags = GS_VALUE_CUTTABLE},
                         {TOKENS, {TOKENS, WORDS}, 1, 2, .flags = GS_VALUE_CUTTABLE}};
    gs_reading readings[] = {{.axis = {0, 1}}, {.axis = {1, 0}}, {.axis = {0}}, {.axis = {0, 1}}};
    gs_demand demand = {values, readings, roots, 2, 1, WIDE_SIZE, 100 << 20, 100 << 20, 0};
    gs_plan *plan = gs_plan_replay(graph, &demand, NULL);
    int64_t made[GS_COUNT(values)] = {0};
    for (const gs_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->action == GS_DO_PIECE) {
            const gs_box *box = &plan->boxes[step->first_box];
            made[step->node] += (box->stop[0] - box->start[0]) * (box->stop[1] - box->start[1]);
        }
    }
    CHECK(made[large] == elements && made[by_word] == elements && made[roots[1]] == elements);
    CHECK(plan->peak <= demand.budget);
    gs_plan_free(plan);
    gs_graph_free(graph);
}

/* A product in bfloat16 is summed in float32, which takes most of the budget however it is cut. */
static void test_a_sum_that_hardly_fits_is_not_cut_without_end(int64_t budget) {
    enum { TOKENS = 16384, WORDS = 50000, WIDTH = 768 };
    int64_t logits = (int64_t)TOKENS * WORDS, table = (int64_t)WORDS * WIDTH;
    gs_graph *graph = gs_graph_new();
    int32_t large = NODE(graph, "aten._softmax", F32, logits, FORWARD, INPUT(graph, F32, FORWARD));
    int32_t root = NODE(graph, "aten.mm", BF16, table, FORWARD, large);
    gs_value values[] = {
        {logits, {TOKENS, WORDS}, 2, 2, .flags = GS_VALUE_ON_DEVICE},
        {logits, {TOKENS, WORDS}, 2, 2, .uncut = 2, .flags = GS_VALUE_CUTTABLE},
        {table, {WORDS, WIDTH, TOKENS}, 2, 3, .flags = GS_VALUE_CUTTABLE | GS_VALUE_NATIVE}};
    gs_reading readings[] = {{.axis = {0, GS_NONE}}, {.axis = {2, 0}}};
    gs_demand demand = {values, readings, &root, 1, 1, WIDE_SIZE, budget, budget, 0};
    gs_plan *plan = gs_plan_replay(graph, &demand, NULL);
    CHECK(plan->peak <= budget && plan->step_count < 10000);
    gs_plan_free(plan);
    gs_graph_free(graph);
}

int main(void) {
    static const int64_t BUDGETS[] = {1 << 20, 8000, 4000, 2000, 600};
    for (uint64_t seed = 1; seed <= 60; seed++) {
        test_a_random_graph(seed, BUDGETS[seed % GS_COUNT(BUDGETS)]);
        test_a_plan_is_refused_if_copies_cost_less(seed);
    }
    test_a_reshape_is_cut_between_its_rows();
    test_readers_of_one_large_value_share_its_pieces();
    for (int64_t budget = 128; budget <= 320; budget += 32) {
        test_a_sum_that_hardly_fits_is_not_cut_without_end(budget << 20);
    }
    return check_result();
}
