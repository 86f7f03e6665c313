#include "check.h"
#include "graph/anchors.h"
#include "graphs.h"

static gs_anchor anchors[64];

/* Fills in `anchors` and frees the graph. */
static void choose(gs_graph *graph) {
    CHECK((size_t)graph->node_count <= GS_COUNT(anchors) &&
          gs_choose_anchors(graph, anchors, NULL));
    gs_graph_free(graph);
}

static bool has(int32_t node, uint32_t role) {
    return (anchors[node].roles & role) != 0;
}

static bool is_derived(int32_t node) {
    return has(node, GS_ROLE_DERIVED) && !has(node, GS_ROLE_ANCHOR);
}

static bool is_anchor(int32_t node) {
    return has(node, GS_ROLE_ANCHOR) && !has(node, GS_ROLE_DERIVED);
}

static void test_statistics_of_saved_logits_are_derived(void) {
    gs_graph *graph = gs_graph_new();
    int32_t logits = add_logits(graph, BF16, SAVED);
    log_softmax head = add_log_softmax(graph, logits);
    choose(graph);
    CHECK(is_anchor(logits) && has(logits, GS_ROLE_READ_UNROUNDED));
    CHECK(is_derived(head.maximum) && is_derived(head.log_sum));
    CHECK(anchors[head.output].roles == 0);
    CHECK(has(head.probabilities, GS_ROLE_IN_FLOOR) && has(head.gradient, GS_ROLE_IN_FLOOR));
}

static void test_nothing_is_derived_through_a_product(void) {
    gs_graph *graph = gs_graph_new();
    log_softmax head = add_log_softmax(graph, add_logits(graph, BF16, BOTH));
    choose(graph);
    CHECK(is_anchor(head.maximum) && is_anchor(head.log_sum));
    CHECK(has(head.output, GS_ROLE_IN_FLOOR));
}

static void test_in_float32_only_an_extremum_is_derived(void) {
    gs_graph *graph = gs_graph_new();
    int32_t logits = add_logits(graph, F32, SAVED);
    log_softmax head = add_log_softmax(graph, logits);
    choose(graph);
    CHECK(is_derived(head.maximum) && is_anchor(head.log_sum));
    CHECK(!has(logits, GS_ROLE_READ_UNROUNDED));
}

static void test_what_is_no_wide_statistic_stays_an_anchor(void) {
    gs_graph *graph = gs_graph_new();
    log_softmax head = add_log_softmax(graph, add_logits(graph, BF16, SAVED));
    int32_t probabilities = NODE(graph, "aten.exp", F32, ALL, SAVED, head.output);
    int32_t narrow = NODE(graph, "aten.sum", BF16, ROWS, SAVED, head.wide);
    int32_t indices = NODE(graph, "aten.argmax", GRADSAN_INT64, ROWS, SAVED, head.wide);
    int32_t noise = NODE(graph, "aten.rand", F32, ALL, FORWARD | GS_TAG_RANDOM, GS_NONE);
    int32_t noisy = NODE(graph, "aten.add", F32, ALL, FORWARD, head.wide, noise);
    int32_t noisy_mean = NODE(graph, "aten.mean", F32, ROWS, SAVED, noisy);
    choose(graph);
    CHECK(is_anchor(probabilities) && is_anchor(narrow));
    CHECK(is_anchor(indices) && is_anchor(noisy_mean));
}

/* The mean is of a value of which backward has only what `saved_by` makes. Returns the mean. */
static int32_t choose_for_mean(const char *saved_by, const char *reader, int32_t *value) {
    gs_graph *graph = gs_graph_new();
    *value = add_logits(graph, BF16, FORWARD);
    int32_t saved = NODE(graph, saved_by, BF16, ALL, SAVED | GS_TAG_VIEW, *value);
    int32_t mean = NODE(graph, "aten.mean", F32, ROWS, SAVED, *value);
    NODE(graph, reader, BF16, ALL, BACKWARD, saved, saved);
    choose(graph);
    return mean;
}

static void test_a_reshape_is_followed_to_its_base(void) {
    int32_t value = GS_NONE;
    CHECK(is_derived(choose_for_mean("aten.permute", "aten.mul", &value)));
    CHECK(has(value, GS_ROLE_RECOVERED) && anchors[value].recovered_from == value + 1);
    CHECK(is_anchor(value + 1));

    CHECK(is_anchor(choose_for_mean("aten.slice", "aten.mul", &value)));
    CHECK(!has(value, GS_ROLE_RECOVERED) && anchors[value].recovered_from == GS_NONE);
    CHECK(is_anchor(choose_for_mean("aten.permute", "aten.mm", &value)));
}

static void test_a_tie_mask_compares_with_an_extremum(void) {
    gs_graph *graph = gs_graph_new();
    int32_t x = INPUT(graph, BF16, SAVED);
    int32_t least = NODE(graph, "aten.amin", BF16, ROWS, SAVED, x);
    int32_t column = NODE(graph, "aten.unsqueeze", BF16, ROWS, BACKWARD, least);
    int32_t mask = NODE(graph, "aten.eq", GRADSAN_BOOL, ALL, BACKWARD, column, x);
    int32_t with_scalar = NODE(graph, "aten.eq", GRADSAN_BOOL, ROWS, BACKWARD, least);
    int32_t with_itself = NODE(graph, "aten.eq", GRADSAN_BOOL, ALL, BACKWARD, x, x);
    int32_t of_masks = NODE(graph, "aten.eq", GRADSAN_BOOL, ALL, BACKWARD, mask, with_itself);
    choose(graph);
    CHECK(has(mask, GS_ROLE_TIE_MASK) && anchors[mask].extremum == least && is_derived(least));
    CHECK(!has(with_scalar, GS_ROLE_TIE_MASK) && !has(with_itself, GS_ROLE_TIE_MASK));
    CHECK(!has(of_masks, GS_ROLE_TIE_MASK));
}

static void test_unfilled_memory_stays_so_while_parts_are_filled(void) {
    gs_graph *graph = gs_graph_new();
    int32_t x = INPUT(graph, BF16, FORWARD);
    int32_t empty = NODE(graph, "aten.empty_like", BF16, ALL, FORWARD, x);
    int32_t part = NODE(graph, "aten.slice_scatter", BF16, ALL, FORWARD, empty, x);
    int32_t whole = NODE(graph, "aten.copy", BF16, ALL, FORWARD, part, x);
    choose(graph);
    CHECK(has(empty, GS_ROLE_UNFILLED) && has(part, GS_ROLE_UNFILLED));
    CHECK(!has(x, GS_ROLE_UNFILLED) && !has(whole, GS_ROLE_UNFILLED));
}

int main(void) {
    choose(gs_graph_new());
    test_statistics_of_saved_logits_are_derived();
    test_nothing_is_derived_through_a_product();
    test_in_float32_only_an_extremum_is_derived();
    test_what_is_no_wide_statistic_stays_an_anchor();
    test_a_reshape_is_followed_to_its_base();
    test_a_tie_mask_compares_with_an_extremum();
    test_unfilled_memory_stays_so_while_parts_are_filled();
    return check_result();
}
